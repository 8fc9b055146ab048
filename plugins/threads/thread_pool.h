// Threads that help one caller at a time.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>

#include "absl/functional/function_ref.h"

namespace aggrex {

// The cores that this process may use, by its affinity mask and its container's CPU quota.
int UsableCores();

// Threads start on first use, and again in a forked child.
class ThreadPool {
 public:
  explicit ThreadPool(int helpers);
  ~ThreadPool();

  int threads() const { return helpers_ + 1; }

  // Calls `work` on this thread and on each helper that wakes before that call returns. While the
  // pool is busy, other callers work alone.
  void Run(absl::FunctionRef<void()> work);

 private:
  struct Crew;

  int helpers_;
  std::atomic<pid_t> user_ = 0;  // The process in which a caller holds the pool.
  std::unique_ptr<Crew> crew_;
};

}  // namespace aggrex
