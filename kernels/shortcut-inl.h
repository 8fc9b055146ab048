// Adds a sweep's terms in plain float64 where that is exact, and splits only their total over the
// bins. The two bins then hold the same number as term by term, but divide it differently, which
// shows only if they are raised. Include it after hwy/foreach_target.h.
#if defined(AGGREX_KERNELS_SHORTCUT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_SHORTCUT_INL_H_
#undef AGGREX_KERNELS_SHORTCUT_INL_H_
#else
#define AGGREX_KERNELS_SHORTCUT_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/bins-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// kSize values on their way to float64. Those of 16 bits go through memory as float32, since a
// conversion from memory takes no shuffle.
template <typename T, size_t kSize>
class Staged {
 public:
  HWY_INLINE const auto* Read(const T* from) {
    if constexpr (sizeof(T) > 2) {
      return from;
    } else {
      const hn::ScalableTag<float> d;
      HWY_UNROLL(2)
      for (size_t i = 0; i < kSize; i += hn::Lanes(d)) {
        hn::Store(LoadAs(d, from + i, hn::Lanes(d)), d, floats_ + i);
      }
      asm("" : "+m"(floats_));
      return floats_;
    }
  }

 private:
  HWY_ALIGN float floats_[kSize];
};

template <size_t kTerms, typename T>
class Shortcut {
  // A key is the upper 16 bits of a value, doubled to drop the sign.
  using Keys = hn::ScalableTag<uint16_t>;
  using KeyVec = hn::Vec<Keys>;
  using Ints = hn::ScalableTag<int32_t>;
  static constexpr int kDigits = hwy::MantissaBits<T>() + 1;
  static constexpr int kFraction = 16 - hwy::ExponentBits<T>();
  static constexpr int kBias = (1 << (hwy::ExponentBits<T>() - 1)) - 1;
  static constexpr size_t kLanes = hn::MaxLanes(Doubles()), kParts = hn::MaxLanes(Keys()) / kLanes;
  // Later terms may be so many powers of two larger and still not raise the bins.
  static constexpr int kHeadroom = 4;

 public:
  static constexpr size_t kStep = hn::MaxLanes(Keys());

  // Whether the scales are so short that few coordinates will have terms too far apart.
  static bool Suits(const Sweep& sweep) { return Spread(sweep) >= 9; }

  // For coordinates whose upper bin is `top`.
  Shortcut(const Sweep& sweep, int32_t top, bool empty) : top_(top) {
    const int unit = top * kBinBits + kNarrowUnit;
    // With any less, the largest product would not belong in this bin.
    floor_ = std::max(empty ? KeyOf(unit - 1 - sweep.lowest) : 0, 2 << kFraction);
    ceiling_ = KeyOf(unit + kBinBits - 1 - kHeadroom - sweep.highest);
    // Products must be whole units of the lower bin. They must also swamp the float32 values whose
    // key is zero, which the lower bin would round away.
    least_ = KeyOf(std::max(unit - kBinBits + kDigits - 1 - sweep.grain, sweep.digits() - 47));
    spread_ = std::min(Spread(sweep) << kFraction, 0xFFFF);
  }

  // Adds whole steps from `i` on while that is exact and keeps the bins. Returns where it stopped.
  template <bool kEmpty>
  HWY_NOINLINE size_t Add(const Bins& sum, const Sweep& sweep, size_t i) const {
    if (ceiling_ <= floor_) return i;
    const Shortcut self = *this;
    const Ints ints;
    const size_t size = sum.size, half = hn::Lanes(ints);
    int32_t* const heads = sum.heads();
    int64_t* const bins[] = {sum.bin(0), sum.bin(1)};
    const T* terms[kTerms];
    HWY_UNROLL(8)
    for (size_t t = 0; t < kTerms; ++t) {
      terms[t] = static_cast<const T*>(sweep.data[t]);
    }
    const auto top = hn::Set(ints, top_), marked = hn::Set(ints, top_ | kShortcutBit);
    const DoubleVec first = Rounder(hn::Set(Longs(), top_));
    const DoubleVec second = hn::Mul(first, hn::Set(Doubles(), 0x1p-40));
    const DoubleVec both = hn::Add(first, second);
    for (; i + kStep <= size; i += kStep) {
      auto faults = hn::BitCast(ints, self.Faults(terms, i));
      if constexpr (!kEmpty) {
        faults = hn::Or(faults, TopOf(hn::Or(hn::Xor(hn::Load(ints, heads + i), top),
                                             hn::Xor(hn::Load(ints, heads + i + half), top))));
      }
      if (!hn::AllTrue(ints, hn::Eq(faults, hn::Zero(ints)))) break;
      // No term is lost, so a total of zero now takes one that is positive: the sign bit can go.
      hn::Store(marked, ints, heads + i);
      hn::Store(marked, ints, heads + i + half);
      DoubleVec totals[kParts];
      HWY_UNROLL(8)
      for (size_t t = 0; t < kTerms; ++t) {
        const DoubleVec scale = hn::Set(Doubles(), sweep.scales[t]);
        Staged<T, kStep> staged;
        const auto* const values = staged.Read(terms[t] + i);
        HWY_UNROLL(4)
        for (size_t part = 0; part < kParts; ++part) {
          const DoubleVec x = LoadAs(Doubles(), values + part * kLanes, kLanes);
          totals[part] = t == 0 ? hn::Mul(x, scale) : hn::MulAdd(x, scale, totals[part]);
        }
      }
      HWY_UNROLL(4)
      for (size_t part = 0; part < kParts; ++part) {
        const size_t at = i + part * kLanes;
        const DoubleVec total = totals[part], rounded = hn::Add(total, first);
        const LongVec units[] = {
            hn::Sub(Bits(rounded), Bits(first)),
            hn::Sub(Bits(hn::Add(total, hn::Sub(both, rounded))), Bits(second))};
        HWY_UNROLL(2)
        for (size_t b = 0; b < 2; ++b) {
          const LongVec held = kEmpty ? hn::Zero(Longs()) : hn::Load(Longs(), bins[b] + at);
          hn::Store(hn::Add(held, units[b]), Longs(), bins[b] + at);
        }
      }
    }
    return i;
  }

 private:
  // How far apart a coordinate's exponents may be for all partial sums to fit in 53 bits.
  static int Spread(const Sweep& sweep) { return 53 - kDigits - sweep.digits(); }

  // The key of 2^power: that of infinity past it, and zero among the values of the least spacing.
  static int KeyOf(int power) {
    return power + kBias <= 1 ? 0 : std::min(power + kBias, 2 * kBias + 1) << kFraction;
  }

  // Not zero where a coordinate's terms cannot take the shortcut. The lanes are in no order.
  HWY_INLINE KeyVec Faults(const T* const* terms, size_t i) const {
    const Keys keys;
    KeyVec largest = hn::Zero(keys), least = hn::Set(keys, 0xFFFF);
    HWY_UNROLL(8)
    for (size_t t = 0; t < kTerms; ++t) {
      __builtin_prefetch(terms[t] + i + kPrefetchVectors * hn::Lanes(Ints()));
      const auto* const from = reinterpret_cast<const uint16_t*>(terms[t] + i);
      KeyVec key = hn::LoadU(keys, from + (sizeof(T) == 4));
      if constexpr (sizeof(T) == 4) key = hn::OddEven(hn::LoadU(keys, from + kStep), key);
      key = hn::Add(key, key);
      largest = hn::Max(largest, key);
      least = hn::Min(least, hn::Sub(key, hn::Set(keys, 1)));  // Zeros wrap around.
    }
    const auto over = [](KeyVec a, KeyVec b) AGGREX_BODY { return hn::SaturatedSub(a, b); };
    const KeyVec reach =
        hn::Min(hn::SaturatedAdd(least, hn::Set(keys, spread_)), hn::Set(keys, ceiling_ - 1));
    return hn::Or3(over(largest, reach), over(hn::Set(keys, floor_), largest),
                   over(hn::Set(keys, least_), least));
  }

  int32_t top_;
  // As keys: the bounds of a coordinate's largest term, of its least but zero, and of their
  // distance.
  int floor_, ceiling_, least_, spread_;
};

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
