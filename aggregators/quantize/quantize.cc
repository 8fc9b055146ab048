#include <numbers>

#include "aggregators/quantize/codecs.h"
#include "aggregators/quantize/quantize.pb.h"
#include "core/plugin.h"
#include "core/text.h"

namespace aggrex {
namespace {

Rounding RoundingOf(bool stochastic) {
  return stochastic ? Rounding::kStochastic : Rounding::kNearest;
}

StatusOr<CodecPtr> Quantize(const QuantizeConfig& config, Builder& builder) {
  const bool adaptive = config.range() == QuantizeConfig::adaptive;
  Traits traits = kLossyCodec;
  traits.biased = adaptive || !config.stochastic();
  traits.learns = adaptive;
  AGGREX_TRY(builder.Declare(traits));
  if (config.bits() < 1 || config.bits() > 16) {
    return BadUsage("bits must be from 1 to 16, not ", config.bits());
  }
  if (config.exact_up_to() < 0) return BadUsage("exact_up_to must not be negative");
  return MakeUniform(
      {config.bits(), RoundingOf(config.stochastic()), adaptive, config.exact_up_to()}, builder);
}

template <typename Config, CodecPtr kMake(float, Rounding)>
StatusOr<CodecPtr> WithStep(const Config& config, Builder& builder) {
  Traits traits = kLossyCodec;
  traits.biased = !config.stochastic();
  AGGREX_TRY(builder.Declare(traits));
  if (!config.has_step()) return BadUsage("step is required: values become multiples of it");
  if (!(config.step() >= 1e-30 && config.step() <= 1e29)) {
    return BadUsage("step must be from 1e-30 to 1e29, not ", config.step());
  }
  return kMake(config.step(), RoundingOf(config.stochastic()));
}

StatusOr<std::string> Compressed(const CompressedConfig& config) {
  const std::string zero =
      absl::StrCat("zero(adaptive={initial=10, target_quantile=0.98, learning_rate=",
                   NumberText(std::numbers::ln10), ", multiplier=2, increment=1}) | ");
  const std::string clip = "clip(adaptive={initial=1, target_quantile=0.8, learning_rate=0.2}) | ";
  return absl::StrCat(config.zeroing() ? zero : "", config.clipping() ? clip : "",
                      "quantize(bits=", config.bits(), ", exact_up_to=20000) | mean");
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("quantize discretize entropy compressed", registrar) {
  using namespace aggrex;
  registrar.AddCodec("quantize", "Rounds to evenly spaced levels across the values' range",
                     Quantize);
  registrar.AddCodec("discretize", "Rounds to multiples of a step, sent at a fixed width",
                     WithStep<DiscretizeConfig, MakeDiscretizer>);
  registrar.AddCodec("entropy", "Rounds to multiples of a step; zeros and small ones cost least",
                     WithStep<EntropyConfig, MakeEntropyCoder>);
  registrar.AddPreset("compressed", "Adaptive zeroing and clipping, quantisation, and the mean",
                      Compressed);
}
