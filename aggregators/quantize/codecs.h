// Codecs that round values to evenly spaced points.
#pragma once

#include <optional>

#include "core/builder.h"
#include "core/codec.h"
#include "kernels/codecs/random.h"

namespace aggrex {

// Values that share a range or a width, and stay in the first-level cache while they are coded.
inline constexpr size_t kGroupSize = 4096;

enum class Rounding { kNearest, kStochastic };

// For RoundToGrid, on the values from `offset` in the call's block.
inline std::optional<uint64_t> RoundingKey(Rounding rounding, const CodecCall& call,
                                           size_t offset) {
  if (rounding == Rounding::kNearest) return std::nullopt;
  return kernels::RandomWord(call.client_key, call.block.position + offset);
}

struct UniformOptions {
  int bits;
  Rounding rounding;
  bool adaptive;
  int64_t exact_up_to;
};
CodecPtr MakeUniform(const UniformOptions& options, Builder& builder);

// Multiples of `step`, at the fixed width that each group needs.
CodecPtr MakeDiscretizer(float step, Rounding rounding);
// The same in run-length and Elias-gamma codes, after Mitchell et al., "Optimizing the
// Communication-Accuracy Trade-off in Federated Learning with Rate-Distortion Theory" (2022).
CodecPtr MakeEntropyCoder(float step, Rounding rounding);

}  // namespace aggrex
