// The pass that adds 16- and 32-bit floats to their bins. Include it after hwy/foreach_target.h.
#if defined(AGGREX_KERNELS_NARROW_SWEEP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_NARROW_SWEEP_INL_H_
#undef AGGREX_KERNELS_NARROW_SWEEP_INL_H_
#else
#define AGGREX_KERNELS_NARROW_SWEEP_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "kernels/bins-inl.h"
#include "kernels/shortcut-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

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
  HWY_INLINE Swept Run() {
    constexpr size_t kStretch = 256;
    const size_t lanes = hn::Lanes(Ints());
    Swept swept;
    for (size_t i = 0, stretch = lanes; i < sum_.size;) {
      for (const size_t end = std::min(sum_.size, i + stretch); i < end; i += lanes)
        AddAny(i, std::min(lanes, sum_.size - i), swept);
      const size_t guessed = i;
      i = empty_ ? AddGuessed<true>(i) : AddGuessed<false>(i);
      stretch = i - guessed < kStretch ? kStretch : lanes;
    }
    return swept;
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

  // One vector, in which the largest product of each coordinate chooses its bins.
  HWY_INLINE void AddAny(size_t i, size_t count, Swept& swept) const {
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
    swept.finite &= hn::AllTrue(ints, hn::Lt(largest, hn::Set(ints, 0x7F800000)));
    const auto took_shortcut =
        hn::TestBit(hn::Load(ints, sum_.heads() + i), hn::Set(ints, kShortcutBit));
    swept.spoiled |= !hn::AllFalse(ints, hn::MaskedGt(took_shortcut, raised, hn::Zero(ints)));
  }

  // AddAlike, by shortcuts where it can. Each that is cut short doubles the wait for the next.
  template <bool kEmpty>
  HWY_INLINE size_t AddGuessed(size_t i) const {
    using Quick = Shortcut<kTerms, T>;
    if (i >= sum_.size) return i;
    const int32_t top = sum_.heads()[i - 1] & kTopMask;
    std::optional<Quick> quick;
    if (sweep_.shortcuts && Quick::Suits(sweep_)) quick.emplace(sweep_, top, kEmpty);
    for (size_t wait = quick ? Quick::kStep : sum_.size;;) {
      if (quick) {
        const size_t start = std::exchange(i, quick->template Add<kEmpty>(sum_, sweep_, i));
        wait = i == start ? 2 * wait : Quick::kStep;
      }
      const size_t end = i + wait;
      i = AddAlike<kEmpty>(i, std::min(end, sum_.size), top);
      if (i != end) return i;
    }
  }

  // Adds whole vectors from `i` up to `end` while all their coordinates have the upper bin `top`
  // and keep it. Returns where it stopped.
  template <bool kEmpty>
  HWY_INLINE size_t AddAlike(size_t i, size_t end, int32_t top) const {
    const Ints ints;
    const Longs longs;
    const size_t lanes = hn::Lanes(ints);
    int32_t* const heads = sum_.heads();
    int64_t* const bins[] = {sum_.bin(0), sum_.bin(1)};
    // The bits of the least magnitude that belongs in `bin` or above.
    const auto floor_of = [&](int32_t bin) HWY_ATTR {
      const int32_t exponent = std::min(bin * kBinBits - key_, 255);
      return hn::Set(ints, exponent > 1 ? exponent << 23 : 0);
    };
    const auto floor = floor_of(top), ceiling = floor_of(top + 1);
    const DoubleVec first = Rounder(hn::Set(longs, top));
    for (; i + lanes <= end; i += lanes) {
      IntVec signs;
      const auto largest = Largest<kEmpty>(i, lanes, signs);
      const auto head = kEmpty ? hn::Set(ints, top | INT32_MIN) : hn::Load(ints, heads + i);
      const auto alike = kEmpty ? hn::Ge(largest, floor) : hn::Eq(TopOf(head), hn::Set(ints, top));
      if (!hn::AllTrue(ints, hn::MaskedLt(alike, largest, ceiling))) break;
      hn::Store(hn::And(head, hn::Or(signs, hn::Set(ints, INT32_MAX))), ints, heads + i);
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

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
