// Moves floats between their stored width and the one that arithmetic uses.
#if defined(AGGREX_KERNELS_ROBUST_LOAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_ROBUST_LOAD_INL_H_
#undef AGGREX_KERNELS_ROBUST_LOAD_INL_H_
#else
#define AGGREX_KERNELS_ROBUST_LOAD_INL_H_
#endif

#include <cstddef>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using DD = hn::ScalableTag<double>;
using VD = hn::Vec<DD>;

template <class D, typename T>
HWY_INLINE hn::Vec<D> LoadAs(D d, const T* from) {
  const auto stored = hn::LoadU(hn::Rebind<T, D>(), from);
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    return stored;
  } else if constexpr (sizeof(T) * 2 == sizeof(hn::TFromD<D>)) {
    return hn::PromoteTo(d, stored);
  } else {
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<float, D>(), stored));
  }
}

HWY_INLINE void StoreAs(VD value, double* to) { hn::StoreU(value, DD(), to); }
HWY_INLINE void StoreAs(VD value, float* to) {
  const hn::Rebind<float, DD> d;
  hn::StoreU(hn::DemoteTo(d, value), d, to);
}

// Calls `visit` with the view's data as a pointer to its own type.
template <class Visit>
HWY_INLINE auto WithFloats(View view, Visit visit) {
  switch (view.dtype) {
    case DType::kF16:
      return visit(view.as<hwy::float16_t>());
    case DType::kBF16:
      return visit(view.as<hwy::bfloat16_t>());
    case DType::kF32:
      return visit(view.as<float>());
    default:
      return visit(view.as<double>());
  }
}

// kSize values, of which those past the end of the source are zeros.
template <typename T, size_t kSize>
class Padded {
 public:
  HWY_INLINE const T* Read(const T* from, size_t available) {
    if (HWY_LIKELY(available >= kSize)) return from;
    std::memset(static_cast<void*>(copy_), 0, sizeof(copy_));
    std::memcpy(static_cast<void*>(copy_), from, available * sizeof(T));
    return copy_;
  }

 private:
  T copy_[kSize];
};

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
