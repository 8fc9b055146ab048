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
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

using DD = hn::ScalableTag<double>;
using VD = hn::Vec<DD>;

template <class D, typename T>
HWY_INLINE hn::Vec<D> LoadAs(D d, const T* from) {
  return LoadAs(d, from, hn::Lanes(d));
}

template <typename T>
HWY_INLINE void StoreAs(VD value, T* to, size_t count = hn::Lanes(DD())) {
  const hn::Rebind<T, DD> d;
  if constexpr (sizeof(T) == 8) {
    StoreUpTo(value, d, to, count);
  } else {
    StoreUpTo(hn::DemoteTo(d, value), d, to, count);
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
