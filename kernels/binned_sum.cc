#include "kernels/binned_sum.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/binned_sum.cc"
#include "hwy/foreach_target.h"
#include "kernels/bins.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

using Doubles = hn::ScalableTag<double>;
using Longs = hn::RebindToSigned<Doubles>;
using DoubleVec = hn::Vec<Doubles>;
using LongVec = hn::Vec<Longs>;

// A value is rounded to a bin's unit by adding 1.5 * 2^52 units, which leaves the count of units in
// the low bits of the result. Results are added as integers, and this recovers the total count.
HWY_INLINE LongVec Units(LongVec added) { return hn::ShiftRight<13>(hn::ShiftLeft<13>(added)); }

HWY_INLINE LongVec Bits(DoubleVec v) { return hn::BitCast(Longs(), v); }

template <class V>
HWY_INLINE V BinOfLanes(V key) {
  return hn::ShiftRight<21>(hn::Mul(key, hn::Set(hn::DFromV<V>(), 52429)));  // key / 40
}

// Adds `added` to the stored bins at `i`, after moving those down by `raised` places.
template <size_t kBins>
HWY_INLINE void Deposit(const Bins& sum, size_t i, bool empty, LongVec raised,
                        std::array<LongVec, kBins> added) {
  const Longs longs;
  HWY_UNROLL(3)
  for (size_t to = 0; to < kBins; ++to) {
    if (empty) break;
    HWY_UNROLL(3)
    for (size_t from = 0; from <= to; ++from) {
      const auto moved = hn::Eq(raised, hn::Set(longs, to - from));
      added[to] = hn::MaskedAddOr(added[to], moved, added[to], hn::Load(longs, sum.bin(from) + i));
    }
  }
  HWY_UNROLL(3)
  for (size_t to = 0; to < kBins; ++to) hn::Store(added[to], longs, sum.bin(to) + i);
}

// Raises the heads at `i` to `top` and ands in the signs. Returns by how many bins they rose.
template <class D>
HWY_INLINE hn::Vec<D> RaiseHeads(D ints, const Bins& sum, size_t i, bool empty, hn::Vec<D>& top,
                                 hn::Vec<D> signs) {
  const auto head = empty ? hn::SignBit(ints) : hn::Load(ints, sum.heads() + i);
  const auto old_top = hn::AndNot(hn::SignBit(ints), head);
  top = hn::Max(top, old_top);
  hn::Store(hn::OrAnd(top, hn::And(head, signs), hn::SignBit(ints)), ints, sum.heads() + i);
  return hn::Sub(top, old_top);
}

// Adds a sweep, padded to kTerms, to sums of 16- and 32-bit floats.
template <size_t kTerms, typename T>
class NarrowSweep {
  using Floats = hn::ScalableTag<float>;
  using Ints = hn::RebindToSigned<Floats>;
  using IntVec = hn::Vec<Ints>;

 public:
  NarrowSweep(const Bins& sum, bool empty, const Sweep& sweep)
      : sum_(sum), empty_(empty), sweep_(sweep), key_(sweep.highest - 126 - kNarrowUnit) {
    for (size_t t = 0; t < kTerms; ++t)
      shares_[t] = std::ldexp(1.0F, sweep.exponents[t] - sweep.highest);
  }

  // Neighbours nearly always have the same bins. Guessing so lets the products be split while the
  // guess is checked. After a wrong guess, a stretch goes without.
  HWY_INLINE bool Run() {
    constexpr size_t kStretch = 256;
    const size_t lanes = hn::Lanes(Ints());
    bool finite = true;
    for (size_t i = 0, stretch = lanes; i < sum_.size;) {
      for (const size_t end = std::min(sum_.size, i + stretch); i < end; i += lanes)
        finite &= AddAny(i, std::min(lanes, sum_.size - i));
      const size_t guessed = i;
      i = empty_ ? AddAlike<true>(i) : AddAlike<false>(i);
      stretch = i - guessed < kStretch ? kStretch : lanes;
    }
    return finite;
  }

 private:
  HWY_INLINE const T* Term(size_t t, size_t i) const {
    return static_cast<const T*>(sweep_.data[t]) + i;
  }

  // The bits of the largest magnitude among the terms, each times its scale's power of two relative
  // to the highest if kShared. The sign bit of `signs` is set if every term's is.
  template <bool kShared>
  HWY_INLINE IntVec Largest(size_t i, size_t count, IntVec& signs) const {
    // A bfloat16 is the upper half of a float32, so only the two extremes need widening.
    constexpr bool kHalves = std::is_same_v<T, hwy::bfloat16_t> && !kShared;
    const hn::Rebind<std::conditional_t<kHalves, int16_t, int32_t>, Floats> keys;
    const hn::RebindToUnsigned<decltype(keys)> words;
    // As signed integers the bits find the largest positive float, and as unsigned the most
    // negative.
    auto positive = hn::SignBit(keys);
    auto negative = hn::Zero(words);
    HWY_UNROLL(8)
    for (size_t t = 0; t < kTerms; ++t) {
      __builtin_prefetch(Term(t, i) + kPrefetchVectors * hn::Lanes(Floats()));
      auto key = hn::Zero(keys);
      if constexpr (kHalves) {
        key = LoadAs(keys, reinterpret_cast<const int16_t*>(Term(t, i)), count);
      } else {
        const auto value = LoadAs(Floats(), Term(t, i), count);
        key = hn::BitCast(keys, kShared ? hn::Mul(value, hn::Set(Floats(), shares_[t])) : value);
      }
      positive = hn::Max(positive, key);
      negative = hn::Max(negative, hn::BitCast(words, key));
    }
    const auto widen = [](auto key) HWY_ATTR {
      if constexpr (kHalves) {
        return hn::ShiftLeft<16>(hn::PromoteTo(Ints(), key));
      } else {
        return key;
      }
    };
    signs = widen(positive);
    return hn::Max(signs, hn::AndNot(hn::SignBit(Ints()), widen(hn::BitCast(keys, negative))));
  }

  // The terms' parts in both bins, where `first` is 1.5 * 2^52 units of the upper one.
  // They are added to `bins`.
  HWY_INLINE std::array<LongVec, 2> Split(size_t i, size_t count, DoubleVec first,
                                          std::array<LongVec, 2> bins) const {
    const Doubles doubles;
    // What rounding to the upper bin leaves of the exact product, plus the lower bin's own rounding
    // constant, is the product plus (`both` - the first result).
    const auto both = hn::Mul(first, hn::Set(doubles, 1 + 0x1p-40));
    // Each result is its count of units above a constant's bits.
    const auto upper = hn::ShiftLeft<std::countr_zero(kTerms)>(Bits(first));
    bins[0] = hn::Sub(bins[0], upper);
    bins[1] = hn::Sub(bins[1], hn::Sub(upper, hn::Set(Longs(), kTerms * kBinBits << 52)));
    HWY_UNROLL(8)
    for (size_t t = 0; t < kTerms; ++t) {
      const auto x = LoadAs(doubles, Term(t, i), count);
      const auto scale = hn::Set(doubles, sweep_.scales[t]);
      const auto rounded = Fused(doubles, x, scale, first);
      bins[0] = hn::Add(bins[0], Bits(rounded));
      bins[1] = hn::Add(bins[1], Bits(Fused(doubles, x, scale, hn::Sub(both, rounded))));
    }
    return bins;
  }

  static HWY_INLINE DoubleVec Rounder(LongVec top) {
    const Longs longs;
    const auto exponent = hn::Add(hn::ShiftLeft<57>(top), hn::ShiftLeft<55>(top));  // 40 * top
    constexpr int64_t kOfBinZero = int64_t{kNarrowUnit + 52 + 1023} << 52 | int64_t{1} << 51;
    return hn::BitCast(Doubles(), hn::Add(exponent, hn::Set(longs, kOfBinZero)));
  }

  // One vector, in which the largest product of each coordinate chooses its bins. Returns whether
  // all is finite.
  HWY_INLINE bool AddAny(size_t i, size_t count) const {
    const Ints ints;
    const Longs longs;
    IntVec signs;
    const auto largest = Largest<true>(i, count, signs);
    // A subnormal share may have been rounded, so all count as the smallest normal one.
    const auto exponent = hn::Max(hn::ShiftRight<23>(largest), hn::Set(ints, 1));
    auto top = BinOfLanes(hn::Add(exponent, hn::Set(ints, key_)));
    const auto raised = RaiseHeads(ints, sum_, i, empty_, top, signs);
    const size_t half = hn::Lanes(longs);
    const std::array<LongVec, 2> zeros = {hn::Zero(longs), hn::Zero(longs)};
    Deposit(sum_, i, empty_, hn::PromoteLowerTo(longs, raised),
            Split(i, count, Rounder(hn::PromoteLowerTo(longs, top)), zeros));
    Deposit(sum_, i + half, empty_, hn::PromoteUpperTo(longs, raised),
            Split(i + half, count - std::min(count, half), Rounder(hn::PromoteUpperTo(longs, top)),
                  zeros));
    return hn::AllTrue(ints, hn::Lt(largest, hn::Set(ints, 0x7F800000)));
  }

  // Adds whole vectors from `i` on while all their coordinates have the bins of the one before `i`
  // and keep them. Returns where it stopped.
  template <bool kEmpty>
  HWY_INLINE size_t AddAlike(size_t i) const {
    const Ints ints;
    const Longs longs;
    const size_t lanes = hn::Lanes(ints), size = sum_.size;
    if (i + lanes > size) return i;
    int32_t* const heads = sum_.heads();
    int64_t* const bins[] = {sum_.bin(0), sum_.bin(1)};
    const int32_t top = heads[i - 1] & kTopMask;
    // The bits of the least magnitude that belongs in `bin` or above.
    const auto floor_of = [&](int32_t bin) HWY_ATTR {
      const int32_t exponent = std::min(bin * kBinBits - key_, 255);
      return hn::Set(ints, exponent > 1 ? exponent << 23 : 0);
    };
    const auto floor = floor_of(top), ceiling = floor_of(top + 1);
    const DoubleVec first = Rounder(hn::Set(longs, top));
    for (; i + lanes <= size; i += lanes) {
      IntVec signs;
      const auto largest = Largest<kEmpty>(i, lanes, signs);
      const auto head = kEmpty ? hn::Set(ints, top | ~kTopMask) : hn::Load(ints, heads + i);
      const auto alike = kEmpty ? hn::Ge(largest, floor)
                                : hn::Eq(hn::AndNot(hn::SignBit(ints), head), hn::Set(ints, top));
      if (!hn::AllTrue(ints, hn::MaskedLt(alike, largest, ceiling))) break;
      hn::Store(hn::And(head, hn::Or(signs, hn::Set(ints, kTopMask))), ints, heads + i);
      HWY_UNROLL(2)
      for (size_t half = 0; half < 2; ++half) {
        const size_t at = i + half * hn::Lanes(longs);
        const auto held = [&](size_t b) HWY_ATTR {
          return kEmpty ? hn::Zero(longs) : hn::Load(longs, bins[b] + at);
        };
        const auto [upper, lower] = Split(at, lanes, first, {held(0), held(1)});
        hn::Store(upper, longs, bins[0] + at);
        hn::Store(lower, longs, bins[1] + at);
      }
    }
    return i;
  }

  // Copies, since the compiler cannot tell that stores to the bins leave the originals alone.
  const Bins sum_;
  const bool empty_;
  const Sweep sweep_;
  const int32_t key_;
  float shares_[kTerms];
};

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

bool AddSweep(const Bins& sum, bool empty, DType dtype, Sweep& sweep) {
  if (dtype == DType::kF64) return SweepWide(sum, empty, sweep);
  constexpr size_t kShort = BinnedSum::kSweep / 2;
  const bool is_short = sweep.size <= kShort;
  while (sweep.size < BinnedSum::kSweep) sweep.Append(sweep.data[0], 0);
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
    const auto exponent = hn::MulAdd(hn::AndNot(hn::SignBit(ints), head), hn::Set(ints, kBinBits),
                                     hn::Set(ints, kNarrowUnit + 1023));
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

bool BinnedSum::Add(std::span<const View> terms) {
  bool finite = true;
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16, DType::kF64}) {
    Sweep sweep;
    auto flush = [&] {
      if (sweep.size == 0) return;
      finite &= HWY_DYNAMIC_DISPATCH(AddSweep)({size_, wide_, storage_}, empty_, dtype, sweep);
      empty_ = false;
      sweep = {};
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
  std::fill(sum.heads() + size_, sum.heads() + sum.stride(), 0);
  for (int bin = 0; bin < sum.bins(); ++bin) {
    std::fill(sum.bin(bin) + size_, sum.bin(bin) + sum.stride(), 0);
  }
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
    if ((twin(sum.heads()[i]) & kTopMask) > (wide_ ? kWideTopLimit : kNarrowTopLimit)) return false;
  }
  if (empty_) {
    std::memcpy(storage_, saved.data(), saved.size());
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
