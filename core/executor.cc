#include "core/executor.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <new>

namespace aggrex {
namespace {

// What one worker has gathered of a statistic.
struct Gathered {
  Gathered(size_t sums, size_t maxima)
      : storage(AllocateBytes(kernels::BinnedSum::Bytes(sums, true))),
        sums(sums, true, storage.get()),
        maxima(maxima) {}

  void Raise(const std::vector<double>& others) {
    for (size_t i = 0; i < maxima.size(); ++i) maxima[i] = std::max(maxima[i], others[i]);
  }

  std::shared_ptr<std::byte[]> storage;
  kernels::BinnedSum sums;
  std::vector<double> maxima;
  Statistic part;
};

}  // namespace

StatusOr<Statistic> Executor::Survey(std::span<const Block> blocks, size_t sums, size_t maxima,
                                     Pass pass) {
  std::mutex mutex;
  std::list<Gathered> idle;
  idle.emplace_back(sums, maxima);
  AGGREX_TRY(ForEach(blocks.size(), [&](size_t index, Arena& scratch) {
    std::list<Gathered> held;
    if (const std::lock_guard lock(mutex); !idle.empty())
      held.splice(held.end(), idle, idle.begin());
    Gathered& own = held.empty() ? held.emplace_back(sums, maxima) : held.front();
    own.part.sums.assign(sums, 0);
    own.part.maxima.assign(maxima, 0);
    AGGREX_TRY(pass(blocks[index], own.part, scratch));
    const View part{DType::kF64, own.part.sums.data(), sums};
    if (!own.sums.Add({&part, 1}))
      return Failure("a statistic of ", blocks[index].TensorAt(0), " overflows");
    own.Raise(own.part.maxima);
    const std::lock_guard lock(mutex);
    idle.splice(idle.end(), held);
    return OkStatus();
  }));

  Gathered& total = idle.front();
  for (; idle.size() > 1; idle.pop_back()) {
    total.sums.Merge(idle.back().sums.Save());
    total.Raise(idle.back().maxima);
  }
  Statistic result{std::vector<double>(sums), std::move(total.maxima)};
  total.sums.Divide(1, 0, result.sums.data());
  return result;
}

Status Executor::Fold(absl::FunctionRef<AccumulatorPtr(Arena&)> /*zero*/, Accumulator& total,
                      std::span<const Client> clients, Arena& scratch) {
  return total.Accumulate(clients, scratch);
}

Status Executor::RunTask(Task task, size_t index) {
  thread_local Arena scratch;
  const Arena::Scope scope(scratch);
  scratch.memo.key = nullptr;
  try {
    return task(index, scratch);
  } catch (const std::bad_alloc&) {
    return Failure("out of memory");
  }
}

}  // namespace aggrex
