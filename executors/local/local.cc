// The executors that stay within one process.
#include <algorithm>

#include "core/plugin.h"
#include "executors/local/local.pb.h"
#include "plugins/threads/threads.h"

namespace aggrex {
namespace {

// Groups of clients are summed apart and merged through their saved form, as separate machines
// would. Ten clients in three groups are 4, 3 and 3.
class Subrounds final : public Threads {
 public:
  explicit Subrounds(int groups) : Threads(UsableCores()), groups_(groups) {}

  Status Fold(absl::FunctionRef<AccumulatorPtr(Arena&)> zero, Accumulator& total,
              std::span<const Client> clients, Arena& scratch) override {
    for (size_t groups = groups_; !clients.empty(); --groups) {
      const Arena::Scope scope(scratch);
      const size_t size = (clients.size() + groups - 1) / groups;
      const AccumulatorPtr part = zero(scratch);
      AGGREX_TRY(part->Accumulate(clients.first(size), scratch));
      AGGREX_ASSIGN(const std::string saved, part->Save());
      // The sum of a group with a bad client means nothing, and the round starts over anyway.
      if (std::ranges::none_of(clients.first(size), &Client::rejected))
        AGGREX_TRY(total.Merge(saved));
      clients = clients.subspan(size);
    }
    return OkStatus();
  }

 private:
  int groups_;
};

using Made = StatusOr<std::shared_ptr<Executor>>;

Made MakeSequential(const SequentialConfig& /*config*/) { return std::make_shared<Threads>(1); }

Made MakeThreads(const ThreadsConfig& config) {
  const int count = config.has_count() ? config.count() : UsableCores();
  AGGREX_TRY(CheckThreadCount("count", count));
  return std::make_shared<Threads>(count);
}

Made MakeSubrounds(const SubroundsConfig& config) {
  if (config.has_count() && config.count() < 1) return BadUsage("count must be at least 1");
  return std::make_shared<Subrounds>(config.has_count() ? config.count() : UsableCores());
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("sequential threads subrounds", registrar) {
  registrar.AddExecutor("sequential", "Runs on the calling thread.", aggrex::MakeSequential);
  registrar.AddExecutor("threads", "Splits the coordinates over threads.", aggrex::MakeThreads);
  registrar.AddExecutor("subrounds", "Sums groups of clients apart and merges the results.",
                        aggrex::MakeSubrounds);
}
