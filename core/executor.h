// Executors decide where and in what grouping steps run. They know forms, never algorithms.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/process.h"

namespace aggrex {

class Team;

// A small statistic of whole values, such as norms or a distance matrix.
struct Statistic {
  std::vector<double> sums;    // Added over blocks, with the same bits in any order.
  std::vector<double> maxima;  // The largest over blocks; at least zero.
};

// Methods may be called from several threads, and from within a task.
class Executor {
 public:
  using Task = absl::FunctionRef<Status(size_t index, Arena& scratch)>;
  using Pass = absl::FunctionRef<Status(const Block& block, Statistic& part, Arena& scratch)>;

  virtual ~Executor() = default;

  // Runs `task` for each index below `count`, with a scratch that is emptied between tasks. Stops
  // at an error, and returns the one with the lowest index. Tasks go through RunTask.
  virtual Status ForEach(size_t count, Task task) = 0;

  // One pass over whole values: `pass` fills a zeroed `part` with finite numbers for each block,
  // and the parts are combined.
  virtual StatusOr<Statistic> Survey(std::span<const Block> blocks, size_t sums, size_t maxima,
                                     Pass pass);

  // Steps 4 to 6 for one block: adds `clients` to `total`, which `zero` made. Not called for cohort
  // reducers, whose clients cannot be split.
  virtual Status Fold(absl::FunctionRef<AccumulatorPtr(Arena&)> zero, Accumulator& total,
                      std::span<const Client> clients, Arena& scratch);

  // The other processes that run each job together with this one, or null.
  virtual Team* team() { return nullptr; }

 protected:
  // Survey, where each member of `team`, if it is not null, brings different blocks.
  StatusOr<Statistic> SurveyAmong(Team* team, std::span<const Block> blocks, size_t sums,
                                  size_t maxima, Pass pass);
  // Runs one task on the calling thread, with that thread's scratch.
  static Status RunTask(Task task, size_t index);
};

}  // namespace aggrex
