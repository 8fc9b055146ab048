// clip and zero: what happens to a client whose norm passes a fixed or adaptive bound.
//
// The adaptive bound is the geometric quantile estimate of Andrew et al., "Differentially Private
// Learning with Adaptive Clipping" (2021).
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "aggregators/bounds/bounds.pb.h"
#include "core/norms.h"
#include "core/plugin.h"
#include "core/text.h"
#include "core/wrapper.h"

namespace aggrex {
namespace {

struct Rule {
  bool zeroes;
  double Norms::* norm;
  const char* estimate_name;  // An estimate of one norm says nothing about another.
  const char* bound_name;
  const char* count_name;
};

class Bound final : public Wrapper {
 public:
  Bound(Builder& builder, ProcessPtr inner, Rule rule, double fixed,
        std::optional<AdaptiveNorm> adaptive)
      : Wrapper(builder.stage(), std::move(inner)),
        rule_(rule),
        fixed_(fixed),
        adaptive_(std::move(adaptive)),
        key_(stage().Key(rule.estimate_name)),
        over_(builder.AddFlag()),
        within_estimate_(adaptive_ ? builder.AddFlag() : Side()) {}

  void Initialize(Record& state) const override {
    if (adaptive_) state.numbers[key_] = adaptive_->initial();
    Wrapper::Initialize(state);
  }

  Status Prepare(RoundContext& round) const override {
    if (adaptive_) {
      AGGREX_ASSIGN(round.parameters.numbers[key_], Estimate(round.state));
    }
    return Wrapper::Prepare(round);
  }

  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    AGGREX_ASSIGN(const double estimate, Estimate(round.parameters));
    const double bound = BoundAt(estimate);
    AGGREX_TRY(MeasureNorms(*round.executor, blocks(), clients,
                            rule_.zeroes ? NonFinite::kInfiniteNorm : NonFinite::kReject));
    for (Client& client : clients) {
      const double norm = (*client.norms).*rule_.norm;
      const bool over = norm > bound || std::isinf(norm);
      client.Note(over_, over);
      if (adaptive_) client.Note(within_estimate_, norm <= estimate);
      if (over) client.Scale(rule_.zeroes || std::isinf(norm) ? 0 : bound / norm);
    }
    return Wrapper::Work(round, clients);
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    AGGREX_ASSIGN(const double estimate, Estimate(round.parameters));
    auto& measured = findings.measurements[stage().label];
    measured[rule_.bound_name] = BoundAt(estimate);
    measured[rule_.count_name] = static_cast<int64_t>(totals[over_]);
    if (adaptive_) {
      const double excess =
          totals[within_estimate_] / totals.clients - adaptive_->target_quantile();
      // From zero or infinity the estimate could never come back.
      round.next_state.numbers[key_] =
          std::clamp(estimate * std::exp(-adaptive_->learning_rate() * excess), DBL_MIN, DBL_MAX);
    }
    return Wrapper::Update(round, totals, findings);
  }

 private:
  StatusOr<double> Estimate(const Record& record) const {
    if (!adaptive_) return fixed_;
    const auto found = record.numbers.find(key_);
    if (found != record.numbers.end() && found->second > 0) return found->second;
    return Failure("the state holds no ", rule_.estimate_name, " for ", stage().label,
                   "; was it written with another order?");
  }

  double BoundAt(double estimate) const {
    return adaptive_ ? adaptive_->multiplier() * estimate + adaptive_->increment() : estimate;
  }

  Rule rule_;
  double fixed_;
  std::optional<AdaptiveNorm> adaptive_;
  std::string key_;
  Side over_;
  Side within_estimate_;
};

Status Check(const AdaptiveNorm& adaptive) {
  auto positive = [](double x) { return x > 0 && std::isfinite(x); };
  if (!positive(adaptive.initial()) || !positive(adaptive.learning_rate()) ||
      !positive(adaptive.multiplier())) {
    return BadUsage("initial, learning_rate and multiplier must be positive and finite");
  }
  if (adaptive.increment() != 0 && !positive(adaptive.increment()))
    return BadUsage("increment must be finite and not negative");
  if (adaptive.target_quantile() < 0 || adaptive.target_quantile() > 1)
    return BadUsage("target_quantile must be from 0 to 1");
  return OkStatus();
}

template <typename Config>
StatusOr<ProcessPtr> MakeBound(const Config& config, Builder& builder, Rule rule) {
  if (config.has_norm() == config.has_adaptive())
    return BadUsage("give either norm= or adaptive={...}");
  if (config.has_norm() && config.norm() <= 0)
    return BadUsage("norm must be positive, not ", NumberText(config.norm()));
  AGGREX_TRY(Check(config.adaptive()));
  AGGREX_TRY(builder.Declare({.needs_deltas = true,
                              .needs_floats = true,
                              .learns = config.has_adaptive(),
                              .bounds_norm = true,
                              .biased = true,
                              .needs_single_clients = true,
                              .takes_partial_clients = true}));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  return std::make_unique<Bound>(
      builder, std::move(inner), rule, config.norm(),
      config.has_adaptive() ? std::optional(config.adaptive()) : std::nullopt);
}

StatusOr<ProcessPtr> MakeClip(const ClipConfig& config, Builder& builder) {
  return MakeBound(config, builder,
                   {false, &Norms::l2, "l2_estimate", "clipping_norm", "clipped_count"});
}

StatusOr<ProcessPtr> MakeZero(const ZeroConfig& config, Builder& builder) {
  auto make = [&](double Norms::* norm, const char* estimate) {
    return MakeBound(config, builder, {true, norm, estimate, "zeroing_norm", "zeroed_count"});
  };
  if (config.order() == 1) return make(&Norms::l1, "l1_estimate");
  if (config.order() == 2) return make(&Norms::l2, "l2_estimate");
  if (config.order() == INFINITY) return make(&Norms::linf, "linf_estimate");
  return BadUsage("order must be 1, 2 or inf, not ", NumberText(config.order()));
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("clip zero", registrar) {
  using aggrex::Kind;
  registrar.AddStage(Kind::kWrapper, "clip", "Scales an update down to a bound on its L2 norm.",
                     aggrex::MakeClip);
  registrar.AddStage(Kind::kWrapper, "zero",
                     "Replaces an update by zeros if its norm passes a bound or is not finite.",
                     aggrex::MakeZero);
}
