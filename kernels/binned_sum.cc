#include "kernels/binned_sum.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/binned_sum.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "kernels/narrow_sweep-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// The range of float64 leaves no room for rounding constants, so each coordinate is scaled until
// its upper bin has unit 1. A product is added as its rounded value and its rounding error.
bool SweepWide(const Bins& sum, bool empty, const Sweep& sweep) {
  const Doubles doubles;
  const Longs longs;
  const hn::Rebind<int32_t, Doubles> ints;
  auto largest = hn::Zero(longs);

  ForVectors(doubles, sum.size, [&](size_t i, size_t count) AGGREX_BODY {
    auto key = hn::Zero(longs);
    auto signs = hn::SignBit(longs);
    for (size_t t = 0; t < sweep.size; ++t) {
      const double* from = static_cast<const double*>(sweep.data[t]) + i;
      __builtin_prefetch(from + kPrefetchVectors * hn::Lanes(doubles));
      const auto x = LoadAs(doubles, from, count);
      const auto exponent = hn::ShiftRight<52>(Bits(hn::Abs(x)));
      largest = hn::Max(largest, exponent);
      signs = hn::And(signs, Bits(x));
      key = hn::Max(key, hn::Add(exponent, hn::Set(longs, sweep.exponents[t] - 1022 - kWideUnit)));
    }
    auto top = BinOfLanes(hn::DemoteTo(ints, key));
    const auto raised = RaiseHeads(ints, sum, i, empty, top, hn::DemoteTo(ints, signs));
    const auto root_exponent =
        hn::MulAdd(top, hn::Set(ints, -kBinBits / 2), hn::Set(ints, 1023 - kWideUnit / 2));
    const auto root = hn::BitCast(doubles, hn::ShiftLeft<52>(hn::PromoteTo(longs, root_exponent)));

    std::array<LongVec, 3> bins = {hn::Zero(longs), hn::Zero(longs), hn::Zero(longs)};
    auto add = [&](DoubleVec rest, size_t from_bin) HWY_ATTR {
      constexpr double kRounders[] = {0x1.8p52, 0x1.8p12, 0x1.8p-28};
      HWY_UNROLL(3)
      for (size_t bin = from_bin; bin < 3; ++bin) {
        const auto rounder = hn::Set(doubles, kRounders[bin]);
        const auto rounded = hn::Add(rest, rounder);
        bins[bin] = hn::Add(bins[bin], Bits(rounded));
        rest = hn::Sub(rest, hn::Sub(rounded, rounder));
      }
    };
    for (size_t t = 0; t < sweep.size; ++t) {
      const auto raw = LoadAs(doubles, static_cast<const double*>(sweep.data[t]) + i, count);
      const auto scale = hn::Set(doubles, sweep.scales[t]);
      // A term without weight does not choose the bins, and could overflow when scaled to them.
      if (sweep.scales[t] == 0) continue;
      const auto x = hn::Mul(hn::Mul(raw, root), root);
      const auto product = hn::Mul(x, scale);
      add(product, 0);
      add(Fused(doubles, x, scale, hn::Neg(product)), 1);
    }
    for (LongVec& bin : bins) bin = Units(bin);
    Deposit(sum, i, empty, hn::PromoteTo(longs, raised), bins);
  });
  return hn::ReduceMax(longs, largest) < 0x7FF;
}

Swept AddSweep(const Bins& sum, bool empty, DType dtype, Sweep& sweep) {
  if (dtype == DType::kF64) return {.finite = SweepWide(sum, empty, sweep)};
  constexpr size_t kShort = BinnedSum::kSweep / 2;
  const bool is_short = sweep.size <= kShort;
  sweep.Pad();
  return VisitNarrow({dtype}, [&]<typename T>(const T*) HWY_ATTR {
    return is_short ? NarrowSweep<kShort, T>(sum, empty, sweep).Run()
                    : NarrowSweep<BinnedSum::kSweep, T>(sum, empty, sweep).Run();
  });
}

// With kSmall it takes every bin to be below 2^51 units, and returns whether that was so.
template <bool kSmall>
bool DivideBins(const Bins sum, double divisor, double* out) {
  const Doubles doubles;
  const Longs longs;
  const hn::Rebind<int32_t, Doubles> ints;
  const auto offset = hn::Set(doubles, 0x1.8p52);
  auto strays = hn::Zero(longs);
  ForVectors(doubles, sum.size, [&](size_t i, size_t count) AGGREX_BODY {
    const auto units = [&](size_t bin) AGGREX_BODY {
      const auto held = LoadAs(longs, sum.bin(bin) + i, count);
      if constexpr (!kSmall) return hn::ConvertTo(doubles, held);
      const auto shifted = hn::Add(held, Bits(offset));
      strays = hn::Or(strays, hn::Xor(shifted, Bits(offset)));
      return hn::Sub(hn::BitCast(doubles, shifted), offset);
    };
    const auto head = hn::Load(ints, sum.heads() + i);
    const auto exponent =
        hn::MulAdd(TopOf(head), hn::Set(ints, kBinBits), hn::Set(ints, kNarrowUnit + 1023));
    const auto unit = hn::BitCast(doubles, hn::ShiftLeft<52>(hn::PromoteTo(longs, exponent)));
    // The product is exact, fused or not.
    const auto total = hn::Mul(hn::MulAdd(units(1), hn::Set(doubles, 0x1p-40), units(0)), unit);
    const auto sign = hn::IfThenElseZero(hn::Eq(total, hn::Zero(doubles)),
                                         hn::BitCast(doubles, hn::PromoteTo(longs, head)));
    const auto signed_total = hn::OrAnd(total, sign, hn::SignBit(doubles));
    StoreUpTo(hn::Div(signed_total, hn::Set(doubles, divisor)), doubles, out + i, count);
  });
  return hn::AllTrue(longs, hn::Eq(hn::ShiftRight<52>(strays), hn::Zero(longs)));
}

// Before AVX-512, no instruction turns any 64-bit integer into a double.
void DivideNarrow(const Bins& sum, double divisor, double* out) {
  if (!DivideBins<true>(sum, divisor, out)) DivideBins<false>(sum, divisor, out);
}

void DivideWide(const Bins& sum, double divisor, double remainder, double* out) {
  for (size_t i = 0; i < sum.size; ++i) {
    const auto [high, low] = TotalOf({sum.bin(0)[i], sum.bin(1)[i], sum.bin(2)[i]});
    const double guess = high / divisor;
    const double error = std::fma(-guess, divisor, high) + (low - guess * remainder);
    const int32_t head = sum.heads()[i];
    const int exponent = (head & kTopMask) * kBinBits + kWideUnit;
    const double root = std::bit_cast<double>(int64_t{1023 + exponent / 2} << 52);
    out[i] = high == 0 && head < 0 ? -0.0 : (guess + error / divisor) * root * root;
  }
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(AddSweep);
HWY_EXPORT(DivideNarrow);
HWY_EXPORT(DivideWide);

size_t BinnedSum::Bytes(size_t size, bool wide) { return Bins{size, wide, nullptr}.bytes(); }

BinnedSum::BinnedSum(size_t size, bool wide, std::byte* storage)
    : size_(size), wide_(wide), storage_(storage) {}

void BinnedSum::Start(bool shortcuts) {
  *this = BinnedSum(size_, wide_, storage_);
  shortcuts_ = shortcuts;
}

bool BinnedSum::Add(std::span<const View> terms) {
  bool finite = true;
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16, DType::kF64}) {
    Sweep sweep{.shortcuts = shortcuts_};
    auto flush = [&] {
      if (sweep.size == 0) return;
      const Swept swept =
          HWY_DYNAMIC_DISPATCH(AddSweep)({size_, wide_, storage_}, empty_, dtype, sweep);
      finite &= swept.finite;
      spoiled_ |= swept.spoiled;
      empty_ = false;
      sweep = {.shortcuts = shortcuts_};
    };
    for (const View& term : terms) {
      if (term.dtype != dtype) continue;
      if (!sweep.Takes(term.scale)) flush();
      sweep.Append(term.data, term.scale);
    }
    flush();
  }
  return finite;
}

std::span<const std::byte> BinnedSum::Save() {
  if (empty_) return {};
  const Bins sum{size_, wide_, storage_};
  sum.ClearPadding();
  return {storage_, sum.bytes()};
}

bool BinnedSum::Merge(std::span<const std::byte> saved) {
  if (saved.empty()) return true;
  const Bins sum{size_, wide_, storage_};
  if (saved.size() != sum.bytes()) return false;
  // The saved twin of one of this sum's numbers.
  auto twin = [&]<typename T>(const T& own) {
    T value;
    std::memcpy(&value, &saved[reinterpret_cast<const std::byte*>(&own) - storage_], sizeof(T));
    return value;
  };
  for (size_t i = 0; i < size_; ++i) {
    if ((twin(sum.heads()[i]) & INT32_MAX) > (wide_ ? kWideTopLimit : kNarrowTopLimit))
      return false;
  }
  if (empty_) {
    std::memcpy(storage_, saved.data(), saved.size());
    sum.ClearPadding();  // Sweeps read it, and it was not checked.
    empty_ = false;
    return true;
  }
  for (size_t i = 0; i < size_; ++i) {
    const int32_t own = sum.heads()[i];
    const int32_t other = twin(sum.heads()[i]);
    const int32_t top = std::max(own & kTopMask, other & kTopMask);
    for (int to = sum.bins() - 1; to >= 0; --to) {
      const int own_from = to - (top - (own & kTopMask));
      const int other_from = to - (top - (other & kTopMask));
      sum.bin(to)[i] = WrappingSum(own_from >= 0 ? sum.bin(own_from)[i] : 0,
                                   other_from >= 0 ? twin(sum.bin(other_from)[i]) : 0);
    }
    sum.heads()[i] = top | (own & other & ~kTopMask);
  }
  return true;
}

void BinnedSum::Divide(double divisor, double remainder, double* out) const {
  const Bins sum{size_, wide_, storage_};
  if (empty_) {
    std::fill_n(out, size_, 0);
  } else if (wide_) {
    HWY_DYNAMIC_DISPATCH(DivideWide)(sum, divisor, remainder, out);
  } else {
    HWY_DYNAMIC_DISPATCH(DivideNarrow)(sum, divisor, out);
  }
}

}  // namespace aggrex::kernels
#endif
