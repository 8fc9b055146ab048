#include "aggregators/drive/codecs.h"
#include "aggregators/drive/drive.pb.h"
#include "core/plugin.h"

namespace aggrex {
namespace {

StatusOr<Scaling> Declare(DriveConfig::Scaling scaling, bool rotates, Builder& builder) {
  const bool unbiased = scaling == DriveConfig::unbiased;
  Traits traits = kLossyCodec;
  traits.biased = !unbiased || !rotates;
  AGGREX_TRY(builder.Declare(traits));
  return unbiased ? Scaling::kUnbiased : Scaling::kMinDistortion;
}

StatusOr<CodecPtr> Drive(const DriveConfig& config, Builder& builder) {
  const bool rotates = config.rotation() == DriveConfig::hadamard;
  AGGREX_ASSIGN(const Scaling scaling, Declare(config.scaling(), rotates, builder));
  return rotates ? MakeEden(1, scaling) : MakeSigns(scaling);
}

StatusOr<CodecPtr> Eden(const EdenConfig& config, Builder& builder) {
  AGGREX_ASSIGN(const Scaling scaling, Declare(config.scaling(), true, builder));
  if (!(config.bits() >= 0.1 && config.bits() <= 8)) {
    return BadUsage("bits must be from 0.1 to 8, not ", config.bits());
  }
  return MakeEden(config.bits(), scaling);
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("drive eden", registrar) {
  registrar.AddCodec("drive", "One bit per value: the signs after a random rotation",
                     aggrex::Drive);
  registrar.AddCodec("eden", "DRIVE at any rate: the best scalar code after a random rotation",
                     aggrex::Eden);
}
