#include "core/executor.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <new>

#include "core/bytes.h"
#include "core/team.h"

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

  std::string Save() {
    return absl::StrCat(AsText(std::as_bytes(std::span(maxima))), AsText(sums.Save()));
  }

  void Merge(std::string_view saved) {
    std::vector<double> others(maxima.size());
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(others));
    std::ranges::copy(AsBytes(saved).first(bytes.size()), bytes.begin());
    Raise(others);
    sums.Merge(AsBytes(saved).subspan(bytes.size()));
  }

  std::shared_ptr<std::byte[]> storage;
  kernels::BinnedSum sums;
  std::vector<double> maxima;
  Statistic part;
};

// Returns the whole team's sum, at every member.
StatusOr<Gathered> AddUp(Team& team, Gathered own, size_t sums) {
  const auto merge = [&](std::string_view saved) {
    own.Merge(saved);
    return OkStatus();
  };
  AGGREX_TRY(team.Reduce([&] { return own.Save(); }, merge));
  std::string saved = team.leads() ? own.Save() : "";
  AGGREX_TRY(team.Broadcast(saved));
  Gathered total(sums, own.maxima.size());
  total.Merge(saved);
  return total;
}

}  // namespace

StatusOr<Statistic> Executor::Survey(std::span<const Block> blocks, size_t sums, size_t maxima,
                                     Pass pass) {
  return SurveyAmong(nullptr, blocks, sums, maxima, pass);
}

StatusOr<Statistic> Executor::SurveyAmong(Team* team, std::span<const Block> blocks, size_t sums,
                                          size_t maxima, Pass pass) {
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
  if (team != nullptr) {
    AGGREX_ASSIGN(total, AddUp(*team, std::move(total), sums));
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
