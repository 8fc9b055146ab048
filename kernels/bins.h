// The grid and the memory layout behind binned_sum.h.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/binned_sum.h"

namespace aggrex::kernels {

// A coordinate whose upper bin is number k counts there in units of 2^(40 k + k...Unit). That bin
// is the lowest in which every term is below 2^39 units, so any higher bin would round all to zero.
inline constexpr int kBinBits = 40;
inline constexpr int kNarrowUnit = -984;
inline constexpr int kWideUnit = -1024;
inline constexpr int kNarrowTopLimit = 40;
inline constexpr int kWideTopLimit = 60;

// A head holds the number of the upper bin, a bit that is set once a shortcut has been taken, and a
// sign bit that is set if every term's was.
inline constexpr int32_t kShortcutBit = 1 << 30;
inline constexpr int32_t kTopMask = kShortcutBit - 1;

// How far ahead a sweep prefetches each of its terms.
inline constexpr size_t kPrefetchVectors = 14;

struct Bins {
  size_t size;
  bool wide;
  std::byte* storage;

  int bins() const { return wide ? 3 : 2; }
  size_t stride() const { return (size + 15) / 16 * 16; }
  size_t bytes() const { return stride() * (bins() * sizeof(int64_t) + sizeof(int32_t)); }
  int64_t* bin(size_t number) const {
    return reinterpret_cast<int64_t*>(storage) + number * stride();
  }
  int32_t* heads() const { return reinterpret_cast<int32_t*>(bin(bins())); }

  void ClearPadding() const {
    std::fill(heads() + size, heads() + stride(), 0);
    for (int b = 0; b < bins(); ++b) std::fill(bin(b) + size, bin(b) + stride(), 0);
  }
};

// The terms that one pass over the bins adds.
struct Sweep {
  // The floor keeps a value finite when it is scaled to its bins.
  static constexpr int kLowest = -960;
  static constexpr int kOfZero = 4 * kLowest;
  static int ExponentAbove(double scale) {
    return scale == 0 ? kOfZero : std::max(std::ilogb(scale) + 1, kLowest);
  }

  // The ratio of any two scales must be a normal float32.
  bool Takes(double scale) const {
    const int exponent = ExponentAbove(scale);
    return size < BinnedSum::kSweep &&
           (scale == 0 || std::max(highest, exponent) - std::min(lowest, exponent) < 120);
  }
  void Append(const void* values, double scale) {
    data[size] = values;
    scales[size] = scale;
    exponents[size] = ExponentAbove(scale);
    highest = std::max(highest, exponents[size]);
    if (scale != 0) lowest = std::min(lowest, exponents[size]);
    ++size;
    shortcuts &= scale > 0x1p-200;
    if (!shortcuts) return;
    const int zeros = std::countr_zero(std::bit_cast<uint64_t>(scale) | uint64_t{1} << 52);
    grain = std::min(grain, std::ilogb(scale) - 52 + zeros);
    total += scale;
  }
  // Fills the sweep with terms that add nothing.
  void Pad() {
    for (; size < BinnedSum::kSweep; ++size) {
      data[size] = data[0];
      exponents[size] = kOfZero;
    }
  }
  // With shortcuts: the bits of the scales' total, in units of 2^grain.
  int digits() const { return std::ilogb(total) + 1 - grain; }

  bool shortcuts = false;
  int grain = -kOfZero;  // Every scale is a multiple of 2^grain.
  double total = 0;
  size_t size = 0;
  const void* data[BinnedSum::kSweep] = {};
  double scales[BinnedSum::kSweep] = {};
  int exponents[BinnedSum::kSweep] = {};
  int highest = kOfZero;
  int lowest = -kOfZero;
};

struct Swept {
  bool finite = true;
  bool spoiled = false;  // Bins that took a shortcut were raised.
};

inline int64_t WrappingSum(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

// The total of three bins, in units of the first, as a double and what that rounds away.
inline std::pair<double, double> TotalOf(const std::array<int64_t, 3>& bins) {
  // With carries moved up and the last part centred on zero, the parts cannot cancel.
  const int64_t carry = WrappingSum(bins[2], int64_t{1} << 39) >> kBinBits;
  const Int128 upper = (Int128{bins[0]} << kBinBits) + bins[1] + carry;
  const double last = static_cast<double>(WrappingSum(bins[2], -(carry << kBinBits))) * 0x1p-40;
  const double high = static_cast<double>(upper);
  const double low =
      static_cast<double>(static_cast<int64_t>(upper - static_cast<Int128>(high))) + last;
  const double total = high + low;
  return {total * 0x1p-40, (low - (total - high)) * 0x1p-40};
}

}  // namespace aggrex::kernels
