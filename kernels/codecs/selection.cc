#include "kernels/codecs/selection.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codecs/selection.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "kernels/codecs/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace {

// Lanes past `count` are below every magnitude.
HWY_INLINE Vector Magnitudes(Vector v, size_t count) {
  if (count == kLanes) return hn::Abs(v);
  return hn::IfThenElse(hn::FirstN(kFloats, count), hn::Abs(v), hn::Set(kFloats, -1));
}

HWY_INLINE void CountIn(hn::Vec<Ints>& counts, Mask mask) {
  counts = hn::MaskedAddOr(counts, hn::RebindMask(kInts, mask), counts, hn::Set(kInts, 1));
}

size_t CountAtLeast(std::span<const float> values, float magnitude) {
  auto counts = hn::Zero(kInts);
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const Vector v = Magnitudes(LoadAs(kFloats, &values[i], count), count);
    CountIn(counts, hn::Ge(v, hn::Set(kFloats, magnitude)));
  });
  return hn::ReduceSum(kInts, counts);
}

Bracket CountAround(std::span<const float> values, float lower, float upper, float* inside) {
  const Vector low = hn::Set(kFloats, lower), high = hn::Set(kFloats, upper);
  auto above_upper = hn::Zero(kInts), from_upper = above_upper, from_lower = above_upper;
  size_t found = 0;
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const Vector v = Magnitudes(LoadAs(kFloats, &values[i], count), count);
    const Mask high_enough = hn::Ge(v, high);
    CountIn(above_upper, hn::Gt(v, high));
    CountIn(from_upper, high_enough);
    CountIn(from_lower, hn::Ge(v, low));
    found += hn::CompressStore(v, hn::AndNot(high_enough, hn::Gt(v, low)), kFloats, inside + found);
  });
  const auto total = [](auto counts)
                         AGGREX_BODY { return static_cast<size_t>(hn::ReduceSum(kInts, counts)); };
  return {total(above_upper), total(from_upper), total(from_lower), found};
}

size_t KeepAtLeast(std::span<const float> values, float magnitude, int32_t first, float* kept,
                   int32_t* positions) {
  size_t found = 0;
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const Vector v = LoadAs(kFloats, &values[i], count);
    const Mask keep = hn::Ge(Magnitudes(v, count), hn::Set(kFloats, magnitude));
    hn::CompressStore(v, keep, kFloats, kept + found);
    found += hn::CompressStore(hn::Iota(kInts, first + i), hn::RebindMask(kInts, keep), kInts,
                               positions + found);
  });
  return found;
}

}  // namespace
}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(CountAtLeast);
HWY_EXPORT(CountAround);
HWY_EXPORT(KeepAtLeast);

size_t CountAtLeast(std::span<const float> values, float magnitude) {
  return HWY_DYNAMIC_DISPATCH(CountAtLeast)(values, magnitude);
}

// Magnitudes are ordered as their bits are, so a count settles each bit.
float MagnitudeAt(std::span<const float> values, size_t rank) {
  uint32_t found = 0;
  for (uint32_t bit = 1u << 30; bit; bit >>= 1) {
    if (CountAtLeast(values, std::bit_cast<float>(found | bit)) > rank) found |= bit;
  }
  return std::bit_cast<float>(found);
}

Bracket CountAround(std::span<const float> values, float lower, float upper, float* inside) {
  return HWY_DYNAMIC_DISPATCH(CountAround)(values, lower, upper, inside);
}

size_t KeepAtLeast(std::span<const float> values, float magnitude, int32_t first, float* kept,
                   int32_t* positions) {
  return HWY_DYNAMIC_DISPATCH(KeepAtLeast)(values, magnitude, first, kept, positions);
}

}  // namespace aggrex::kernels
#endif
