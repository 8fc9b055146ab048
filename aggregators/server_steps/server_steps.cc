// Server optimisers (Reddi et al., "Adaptive Federated Optimization"): each block of the aggregate
// becomes a step as it is reported, so there is no pass of their own.
#include <algorithm>
#include <cmath>
#include <utility>

#include "aggregators/server_steps/config.pb.h"
#include "core/plugin.h"
#include "core/state_array.h"
#include "core/wrapper.h"
#include "kernels/robust/step.h"

namespace aggrex {
namespace {

using kernels::StepRule;

class ServerStep final : public Wrapper {
 public:
  ServerStep(const Stage& stage, ProcessPtr inner, StepRule rule, double initial_second)
      : Wrapper(stage, std::move(inner)),
        rule_(rule),
        initial_second_(initial_second),
        first_(stage.Key("first_moment"), blocks()),
        second_(stage.Key("second_moment"), blocks()) {}

  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    if (rule_.has_first()) AGGREX_TRY(first_.Renew(round));
    if (rule_.has_second()) AGGREX_TRY(second_.Renew(round));
    return Wrapper::Admit(round, clients);
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    AccumulatorPtr inner = Wrapper::Zero(round, block, memory);
    if (!StateArray::Covers(block)) return inner;
    return AfterReport(std::move(inner), [this, &round, &block](Aggregate& out, Arena&) {
      return Apply(round, block, out);
    });
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    if (corrects_bias()) {
      round.next_state.numbers[stage().Key("beta1_power")] =
          Power(round, "beta1_power", rule_.beta1);
      round.next_state.numbers[stage().Key("beta2_power")] =
          Power(round, "beta2_power", rule_.beta2);
    }
    findings.measurements[stage().label]["learning_rate"] = rule_.rate;
    return Wrapper::Update(round, totals, findings);
  }

 private:
  bool corrects_bias() const { return rule_.has_first() && rule_.has_second(); }

  // beta^t as a running product, which stays right if beta is changed between rounds.
  double Power(const RoundContext& round, std::string_view name, double beta) const {
    const auto found = round.state.numbers.find(stage().Key(name));
    return found == round.state.numbers.end() ? beta : found->second * beta;
  }

  // The rule with this round's bias corrections folded into its constants.
  StepRule RuleFor(const RoundContext& round) const {
    StepRule rule = rule_;
    if (!corrects_bias()) return rule;
    const double root = std::sqrt(1 - Power(round, "beta2_power", rule.beta2));
    rule.rate *= root / (1 - Power(round, "beta1_power", rule.beta1));
    if (rule.kind == StepRule::Kind::kAdam) rule.epsilon *= root;
    return rule;
  }

  Status Apply(const RoundContext& round, const Block& block, Aggregate& out) const {
    // A block that keeps the base's values still passes through, so that its moments are written.
    if (out.unchanged) std::ranges::fill(out.floats, 0);
    kernels::Moment first, second;
    if (rule_.has_first()) first = {first_.Before(round, block).data, first_.After(round, block)};
    if (rule_.has_second()) {
      second = {second_.Before(round, block).data, second_.After(round, block), initial_second_};
    }
    const size_t bad = kernels::Step(RuleFor(round), out.floats, first_.dtype(), first, second);
    if (bad == block.size) return OkStatus();
    return Failure(stage().label, ": the step or its moments are not finite in ",
                   block.TensorAt(bad), "; nothing was changed");
  }

  StepRule rule_;
  double initial_second_;
  StateArray first_;
  StateArray second_;
};

Status CheckFinite(const char* field, double value) {
  if (value >= 0 && std::isfinite(value)) return OkStatus();
  return BadUsage(field, " must be a finite number, 0 or more, not ", value);
}

Status CheckDecay(const char* field, double value) {
  if (value >= 0 && value < 1) return OkStatus();
  return BadUsage(field, " must be at least 0 and below 1, not ", value);
}

StatusOr<ProcessPtr> MakeStep(Builder& builder, const StepRule& rule, bool has_rate,
                              double initial_second = 0) {
  AGGREX_TRY(builder.Declare({.needs_base = true,
                              .needs_floats = true,
                              .learns = rule.has_first() || rule.has_second(),
                              .takes_partial_clients = true}));
  if (!has_rate) return BadUsage("it needs a learning_rate, such as learning_rate=0.01");
  AGGREX_TRY(CheckFinite("learning_rate", rule.rate));
  AGGREX_TRY(CheckDecay(rule.has_second() ? "beta1" : "momentum", rule.beta1));
  AGGREX_TRY(CheckDecay("beta2", rule.beta2));
  AGGREX_TRY(CheckFinite("epsilon", rule.epsilon));
  AGGREX_TRY(CheckFinite("initial_accumulator", initial_second));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  return std::make_unique<ServerStep>(builder.stage(), std::move(inner), rule, initial_second);
}

StatusOr<ProcessPtr> MakeSgd(const SgdConfig& config, Builder& builder) {
  using enum StepRule::Kind;
  if (config.nesterov() && config.momentum() == 0) return BadUsage("nesterov needs a momentum");
  const StepRule::Kind kind = config.momentum() == 0 ? kScale
                              : config.nesterov()    ? kNesterov
                                                     : kMomentum;
  return MakeStep(builder, {kind, config.learning_rate(), config.momentum()}, true);
}

template <typename Config>
StepRule TwoMoments(StepRule::Kind kind, const Config& config) {
  return {kind, config.learning_rate(), config.beta1(), config.beta2(), config.epsilon()};
}

StatusOr<ProcessPtr> MakeAdam(const AdamConfig& config, Builder& builder) {
  return MakeStep(builder, TwoMoments(StepRule::Kind::kAdam, config), config.has_learning_rate());
}

StatusOr<ProcessPtr> MakeYogi(const YogiConfig& config, Builder& builder) {
  return MakeStep(builder, TwoMoments(StepRule::Kind::kYogi, config), config.has_learning_rate(),
                  config.initial_accumulator());
}

StatusOr<ProcessPtr> MakeAdagrad(const AdagradConfig& config, Builder& builder) {
  const StepRule rule{.kind = StepRule::Kind::kAdagrad,
                      .rate = config.learning_rate(),
                      .epsilon = config.epsilon()};
  return MakeStep(builder, rule, config.has_learning_rate(), config.initial_accumulator());
}

}  // namespace

AGGREX_PLUGIN("sgd adam yogi adagrad", registrar) {
  using enum Kind;
  registrar.AddStage(kServerStep, "sgd", "Scales the aggregate, with momentum (FedAvgM).", MakeSgd);
  registrar.AddStage(kServerStep, "adam", "Adam on the aggregate (FedAdam).", MakeAdam);
  registrar.AddStage(kServerStep, "yogi", "Yogi on the aggregate (FedYogi).", MakeYogi);
  registrar.AddStage(kServerStep, "adagrad", "Adagrad on the aggregate (FedAdagrad).", MakeAdagrad);
}

}  // namespace aggrex
