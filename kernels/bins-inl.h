// How vectors of coordinates are added to their bins. Include it after hwy/foreach_target.h.
#if defined(AGGREX_KERNELS_BINS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_BINS_INL_H_
#undef AGGREX_KERNELS_BINS_INL_H_
#else
#define AGGREX_KERNELS_BINS_INL_H_
#endif

#include <array>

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

template <class V>
HWY_INLINE V TopOf(V heads) {
  return hn::And(heads, hn::Set(hn::DFromV<V>(), kTopMask));
}

// The bits of a head that stay where terms have these signs.
template <class V>
HWY_INLINE V FlagsKept(V signs) {
  const hn::DFromV<V> ints;
  return hn::OrAnd(hn::Set(ints, kShortcutBit), signs, hn::SignBit(ints));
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
  const auto old_top = TopOf(head);
  top = hn::Max(top, old_top);
  hn::Store(hn::OrAnd(top, head, FlagsKept(signs)), ints, sum.heads() + i);
  return hn::Sub(top, old_top);
}

// 1.5 * 2^52 units of the upper bin of narrow sums.
HWY_INLINE DoubleVec Rounder(LongVec top) {
  const Longs longs;
  const auto exponent = hn::Add(hn::ShiftLeft<57>(top), hn::ShiftLeft<55>(top));  // 40 * top
  constexpr int64_t kOfBinZero = int64_t{kNarrowUnit + 52 + 1023} << 52 | int64_t{1} << 51;
  return hn::BitCast(Doubles(), hn::Add(exponent, hn::Set(longs, kOfBinZero)));
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
