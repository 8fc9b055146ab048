// Names for pipelines that suit most training.
#include "aggregators/presets/presets.pb.h"
#include "core/plugin.h"

namespace aggrex {
namespace {

// The settings of TensorFlow Federated's robust aggregator. The zeroing rate is ln 10.
constexpr std::string_view kZeroing =
    "zero(adaptive={initial=10, target_quantile=0.98, learning_rate=2.302585092994046, "
    "multiplier=2, increment=1}, order=inf) | ";
constexpr std::string_view kClipping =
    "clip(adaptive={initial=1, target_quantile=0.8, learning_rate=0.2}) | ";

StatusOr<std::string> Robust(const RobustConfig& config) {
  return absl::StrCat(config.zeroing() ? kZeroing : "", config.clipping() ? kClipping : "", "mean");
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("robust", registrar) {
  registrar.AddPreset("robust", "Adaptive zeroing and clipping, then the weighted mean.",
                      aggrex::Robust);
}
