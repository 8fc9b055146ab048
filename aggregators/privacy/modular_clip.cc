// modular_clip: wraps integers into a range, at each client and again after the sum.
#include "aggregators/privacy/stages.h"
#include "core/wrapper.h"

namespace aggrex::privacy {
namespace {

class ModularClip final : public Wrapper {
 public:
  ModularClip(const ModularClipConfig& config, const Stage& stage, ProcessPtr inner)
      : Wrapper(stage, std::move(inner)), lower_(config.lower()), upper_(config.upper()) {}

  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    for (Client& client : clients) {
      client.set_value(MakeValue([this, given = client](const Block& block, Arena& scratch) {
        const std::span<int64_t> wrapped = scratch.Allocate<int64_t>(block.size);
        std::ranges::transform(given.ReadIntegers(block, scratch), wrapped.begin(),
                               [this](Int128 value) { return Wrap(value); });
        return View{DType::kI64, wrapped.data(), wrapped.size()};
      }));
    }
    return Wrapper::Work(round, clients);
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    return AfterReport(Wrapper::Zero(round, block, memory), [this](Aggregate& sum, Arena&) {
      for (Int128& value : sum.integers) value = Wrap(value);
      return OkStatus();
    });
  }

 private:
  int64_t Wrap(Int128 value) const { return lower_ + FloorMod(value - lower_, upper_ - lower_); }

  int64_t lower_;
  int64_t upper_;
};

}  // namespace

StatusOr<ProcessPtr> MakeModularClip(const ModularClipConfig& config, Builder& builder) {
  AGGREX_TRY(builder.Declare({.raises_norm = true, .biased = true}));
  if (!config.has_lower() || !config.has_upper() || config.lower() >= config.upper()) {
    return BadUsage("give lower= and upper=, with lower below upper");
  }
  if (builder.has_floats()) {
    return BadUsage(
        "it takes integer tensors only, and there are floats: route the integers to it");
  }
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  return std::make_unique<ModularClip>(config, builder.stage(), std::move(inner));
}

}  // namespace aggrex::privacy
