// Means, in float64, of vectors of floats.
#if defined(AGGREX_KERNELS_ROBUST_AVERAGE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_ROBUST_AVERAGE_INL_H_
#undef AGGREX_KERNELS_ROBUST_AVERAGE_INL_H_
#else
#define AGGREX_KERNELS_ROBUST_AVERAGE_INL_H_
#endif

#include <cstddef>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/robust/load-inl.h"
#include "kernels/robust/order.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// A vector of T fills so many vectors of doubles.
template <typename T>
inline constexpr size_t kWidening = 8 / sizeof(T);

// Writes the means of two vectors that hold the bits of T, which is narrower than double.
template <typename T, class V>
HWY_INLINE void Midpoint(V a, V b, double* out) {
  const DD d;
  const auto half = [](auto to, auto v, bool upper) AGGREX_BODY {
    return upper ? hn::PromoteUpperTo(to, v) : hn::PromoteLowerTo(to, v);
  };
  const auto widen = [&](V bits, size_t part) AGGREX_BODY {
    const auto values = hn::BitCast(hn::ScalableTag<T>(), bits);
    if constexpr (sizeof(T) == 2) {
      return half(d, half(hn::ScalableTag<float>(), values, part / 2), part % 2);
    } else {
      return half(d, values, part);
    }
  };
  HWY_UNROLL(4)
  for (size_t part = 0; part < kWidening<T>; ++part) {
    hn::StoreU((widen(a, part) + widen(b, part)) * hn::Set(d, 0.5), d, out + part * hn::Lanes(d));
  }
}

// sum / count, for sums within float32's range or not far beyond. The remainder of the first guess
// is exact, and no such quotient lies near enough to a tie for the correction to round otherwise.
HWY_INLINE VD Quotient(VD sum, double count) {
  const DD d;
#if HWY_NATIVE_FMA
  const VD reciprocal = hn::Set(d, 1 / count), guess = sum * reciprocal;
  return hn::MulAdd(hn::NegMulAdd(guess, hn::Set(d, count), sum), reciprocal, guess);
#else
  return sum / hn::Set(d, count);
#endif
}

// So many slabs are averaged side by side, since each addition waits for the one before.
template <typename T>
inline constexpr size_t kAbreast = sizeof(T) == 8 ? 1 : sizeof(T);

// Averages the ranks of kAbreast neighbouring vectors. Their `n` ranks lie `stride` vectors apart.
template <typename T>
HWY_INLINE void Average(const T* sorted, size_t stride, size_t n, Ranks ranks, double* out) {
  constexpr size_t kLanes = sizeof(VD) / sizeof(T), kParts = kAbreast<T> * kWidening<T>;
  const DD d;
  const auto at = [&](size_t rank, size_t part) AGGREX_BODY {
    return LoadAs(d, sorted + (part / kWidening<T> + rank * stride) * kLanes +
                         part % kWidening<T> * hn::Lanes(d));
  };
  // Writes the mean of `count` values that lie between the ranks `low` and `high`.
  const auto mean = [&](size_t count, size_t low, size_t high, auto value) AGGREX_BODY {
    if constexpr (kParts > 1) {
      // Conversions keep the adders busy, so the multipliers add. The compiler must not see that.
      const volatile double opaque = 1;
      const VD one = hn::Set(d, opaque);
      VD sums[kParts];
      HWY_UNROLL(8)
      for (size_t part = 0; part < kParts; ++part) sums[part] = value(0, part);
      for (size_t i = 1; i < count; ++i) {
        HWY_UNROLL(8)
        for (size_t part = 0; part < kParts; ++part)
          sums[part] = hn::MulAdd(value(i, part), one, sums[part]);
      }
      HWY_UNROLL(8)
      for (size_t part = 0; part < kParts; ++part) {
        hn::StoreU(Quotient(sums[part], static_cast<int64_t>(count)), d, out + part * hn::Lanes(d));
      }
    } else {
      const VD divisor = hn::Set(d, static_cast<int64_t>(count));
      // Huge values shrink so that their sum fits, and the clamp keeps equal values exact.
      const auto huge = hn::Max(hn::Abs(at(low, 0)), hn::Abs(at(high, 0))) > hn::Set(d, 0x1p990);
      const VD scale = hn::IfThenElse(huge, hn::Set(d, 0x1p-32), hn::Set(d, 1));
      VD sum = hn::Zero(d);
      for (size_t i = 0; i < count; ++i) sum += value(i, 0) * scale;
      hn::StoreU(hn::Clamp(sum / (divisor * scale), at(low, 0), at(high, 0)), d, out);
    }
  };
  mean(ranks.count, ranks.first, ranks.first + ranks.count - 1,
       [&](size_t i, size_t part) AGGREX_BODY { return at(ranks.first + i, part); });
  if (ranks.nearest == 0) return;
  // The nearest values are consecutive, so they hold one rank of each residue: its nearest.
  mean(ranks.nearest, 0, n - 1, [&](size_t residue, size_t part) AGGREX_BODY {
    const VD centre = hn::LoadU(d, out + part * hn::Lanes(d));
    VD best = at(residue, part);
    for (size_t rank = residue + ranks.nearest; rank < n; rank += ranks.nearest) {
      const VD next = at(rank, part);
      best = hn::IfThenElse(next - centre < centre - best, next, best);
    }
    return best;
  });
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
