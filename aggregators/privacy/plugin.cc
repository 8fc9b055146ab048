#include "core/plugin.h"

#include "aggregators/privacy/stages.h"
#include "google/protobuf/text_format.h"

namespace aggrex::privacy {
namespace {

// The fields that are set, each as ", name=value": a preset hands its own on to its stage.
std::string Arguments(const google::protobuf::Message& config) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  config.GetReflection()->ListFields(config, &fields);
  std::string arguments;
  for (const auto* field : fields) {
    std::string value;
    google::protobuf::TextFormat::PrintFieldValueToString(config, field, -1, &value);
    absl::StrAppend(&arguments, ", ", field->name(), "=", value);
  }
  return arguments;
}

StatusOr<std::string> Secure(const SecurePresetConfig& config) {
  return absl::StrCat(
      "clip(adaptive={initial=1, target_quantile=0.8, learning_rate=0.2}) | "
      "secure_sum(adaptive={initial=50, target_quantile=0.95, learning_rate=1, multiplier=2}",
      Arguments(config), ") | mean");
}

StatusOr<std::string> Private(const PrivatePresetConfig& config) {
  return absl::StrCat("dp_mean(adaptive={initial=0.1, target_quantile=0.5, learning_rate=0.2}",
                      Arguments(config), ")");
}

}  // namespace
}  // namespace aggrex::privacy

AGGREX_PLUGIN("secure_sum modular_clip dp_mean distributed_dp secure private", registrar) {
  using aggrex::Kind;
  namespace privacy = aggrex::privacy;
  registrar.AddStage(Kind::kWrapper, "secure_sum",
                     "Adds clients as bounded integers, masked when they are in other processes.",
                     privacy::MakeSecureSum);
  registrar.AddStage(Kind::kWrapper, "modular_clip",
                     "Wraps integers into [lower, upper), at each client and after the sum.",
                     privacy::MakeModularClip);
  registrar.AddStage(Kind::kReducer, "dp_mean",
                     "A clipped mean with differential privacy, for a trusted server.",
                     privacy::MakeDpMean);
  registrar.AddStage(Kind::kReducer, "distributed_dp",
                     "A clipped mean whose noise the clients add, under a secure sum.",
                     privacy::MakeDistributedDp);
  registrar.AddPreset("secure", "Adaptive clipping, then a secure mean with adaptive bounds.",
                      privacy::Secure);
  registrar.AddPreset("private", "dp_mean with a privately adaptive clipping norm.",
                      privacy::Private);
}
