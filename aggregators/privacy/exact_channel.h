// Weights, and the integer tensors that stand beside floats, as words that add up exactly.
#pragma once

#include <algorithm>
#include <cmath>

#include "aggregators/privacy/word_sum.h"

namespace aggrex::privacy {

// A weight as a whole number of at most 2^52. It travels behind each block, a byte to a word, so
// that it fits the narrowest sum.
class FixedWeights {
 public:
  static constexpr size_t kWords = 7;
  static constexpr double kUnit = 0x1p32;

  // Weights are scaled by a power of two if that is needed to bring the limit into [1, 2^20].
  explicit FixedWeights(double max_weight)
      : factor_(max_weight < 1 ? std::ldexp(kUnit, -std::ilogb(max_weight))
                               : std::ldexp(kUnit, std::min(0, std::ilogb(0x1p20 / max_weight)))) {}

  // Only zero becomes zero.
  uint64_t Fix(double weight) const {
    return std::max<int64_t>(std::llround(weight * factor_), weight > 0);
  }
  double factor() const { return factor_; }

  static void Write(uint64_t fixed, std::span<uint64_t> words) {
    for (size_t i = 0; i < kWords; ++i) words.last(kWords)[i] = fixed >> (8 * i) & 255;
  }
  static Int128 Total(const WordSums& sums) {
    Int128 total = 0;
    for (size_t i = 0; i < kWords; ++i) total += sums[sums.low.size() - kWords + i] << (8 * i);
    return total;
  }

 private:
  double factor_;
};

// Each integer is made non-negative, multiplied by its weight, and cut into limbs of 32 bits.
class ExactChannel {
 public:
  static constexpr uint64_t kLargestWord = UINT32_MAX;

  explicit ExactChannel(const Block& block)
      : limbs_(block.additive ? 2 : 4), offset_(block.dtype == DType::kU64 ? 0 : Int128{1} << 63) {}

  size_t limbs() const { return limbs_; }

  void Encode(std::span<const Int128> values, uint64_t weight, uint64_t* out) const {
    for (Int128 value : values) {
      const Uint128 product = Uint128(value + offset_) * weight;
      for (size_t limb = 0; limb < limbs_; ++limb) *out++ = uint32_t(product >> (32 * limb));
    }
  }

  Int128 Sum(const WordSums& sums, size_t i) const {
    return sums[2 * i] + (sums[2 * i + 1] << 32) - offset_ * sums.clients;
  }

  // By long division, since the weighted sum may pass 128 bits. Halves round to even.
  Int128 Mean(const WordSums& sums, size_t i, Int128 total_weight) const {
    Uint128 quotient = 0;
    Int128 remainder = 0;
    for (size_t limb = limbs_; limb-- > 0;) {
      remainder = (remainder << 32) + sums[limbs_ * i + limb];
      quotient = (quotient << 32) + remainder / total_weight;
      remainder %= total_weight;
    }
    return quotient + (2 * remainder + Int128(quotient & 1) > total_weight) - offset_;
  }

 private:
  size_t limbs_;
  Int128 offset_;
};

}  // namespace aggrex::privacy
