// Loads and arithmetic that kernels share. Include it after hwy/foreach_target.h.
#if defined(AGGREX_KERNELS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_LANES_INL_H_
#undef AGGREX_KERNELS_LANES_INL_H_
#else
#define AGGREX_KERNELS_LANES_INL_H_
#endif

#include <cmath>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// For the lambdas of hot loops. One call that is not inlined keeps all that they capture in memory.
#undef AGGREX_BODY
#define AGGREX_BODY HWY_ATTR __attribute__((always_inline))

// One array is read in this many parts side by side, which the processor fetches faster.
inline constexpr size_t kStreams = 4;

// Loads `count` elements, at most a vector, as the lanes of `d`; missing lanes are zero.
template <class D, typename T>
HWY_INLINE hn::Vec<D> LoadAs(D d, const T* from, size_t count) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return count >= hn::Lanes(d) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
  } else if constexpr (sizeof(T) == 2 && sizeof(hn::TFromD<D>) == 4) {
    const auto bits =
        LoadAs(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from), count);
    if constexpr (std::is_same_v<T, hwy::bfloat16_t> && hn::MaxLanes(D()) == 4) {
      // One shuffle, where promoting takes a shuffle and a shift.
      const hn::Repartition<uint16_t, D> halves;
      return hn::BitCast(
          d, hn::InterleaveLower(halves, hn::Zero(halves), hn::ResizeBitCast(halves, bits)));
    }
    const auto wide = hn::PromoteTo(d, hn::BitCast(hn::Rebind<T, D>(), bits));
    if constexpr (std::is_same_v<T, hwy::float16_t> && HWY_TARGET > HWY_AVX2) {
      // Without an instruction for it, Highway widens infinities and NaNs to finite numbers.
      const auto special = hn::Gt(hn::Abs(wide), hn::Set(d, 65504));
      return hn::IfThenElse(special, hn::Or(wide, hn::Inf(d)), wide);
    }
    return wide;
  } else {
    return hn::PromoteTo(d, LoadAs(hn::Rebind<float, D>(), from, count));
  }
}

template <class D>
HWY_INLINE void StoreUpTo(hn::Vec<D> v, D d, hn::TFromD<D>* to, size_t count) {
  if (count >= hn::Lanes(d)) {
    hn::StoreU(v, d, to);
  } else {
    hn::StoreN(v, d, to, count);
  }
}

// Calls step(position, count) for each whole vector of `size` elements, and for what is left.
template <class D, typename Step>
HWY_INLINE void ForVectors(D d, size_t size, Step step) {
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) step(i, hn::Lanes(d));
  if (i < size) step(i, size - i);
}

// a * b + c, rounded once on every target.
template <class D>
HWY_INLINE hn::Vec<D> Fused([[maybe_unused]] D d, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  for (size_t i = 0; i < hn::Lanes(d); ++i) {
    c = hn::InsertLane(
        c, i, std::fma(hn::ExtractLane(a, i), hn::ExtractLane(b, i), hn::ExtractLane(c, i)));
  }
  return c;
#endif
}

// Calls `visit` with the data of a float32, float16 or bfloat16 view.
template <typename Visit>
HWY_INLINE auto VisitNarrow(View view, Visit visit) {
  if (view.dtype == DType::kF16) return visit(view.as<hwy::float16_t>());
  if (view.dtype == DType::kBF16) return visit(view.as<hwy::bfloat16_t>());
  return visit(view.as<float>());
}

// The same, with float64 too.
template <typename Visit>
HWY_INLINE auto VisitFloats(View view, Visit visit) {
  if (view.dtype == DType::kF64) return visit(view.as<double>());
  return VisitNarrow(view, visit);
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
