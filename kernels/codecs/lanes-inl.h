// What the codec kernels share on each Highway target.
#if defined(AGGREX_CODECS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_CODECS_LANES_INL_H_
#undef AGGREX_CODECS_LANES_INL_H_
#else
#define AGGREX_CODECS_LANES_INL_H_
#endif

#include <cstddef>
#include <cstdint>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// Sums run in this many columns on every target, which fixes their bits.
inline constexpr size_t kColumns = 16;

using Floats = hn::CappedTag<float, kColumns>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;
using Mask = hn::Mask<Floats>;
inline constexpr Floats kFloats;
inline constexpr Ints kInts;
inline constexpr Words kWords;
inline constexpr size_t kLanes = hn::MaxLanes(kFloats);

// A plane holds one bit per value, the lowest bit of each byte first. `i` is a multiple of kLanes.
HWY_INLINE Mask LoadPlane(const uint8_t* plane, size_t i) {
  if constexpr (kLanes >= 8) return hn::LoadMaskBits(kFloats, plane + i / 8);
  const uint8_t bits[8] = {static_cast<uint8_t>(plane[i / 8] >> (i % 8))};
  return hn::LoadMaskBits(kFloats, bits);
}

// The parts of one byte must be stored in ascending order.
HWY_INLINE void StorePlane(Mask mask, uint8_t* plane, size_t i) {
  if constexpr (kLanes >= 8) {
    hn::StoreMaskBits(kFloats, mask, plane + i / 8);
  } else {
    plane[i / 8] = (i % 8 ? plane[i / 8] : 0) | hn::BitsFromMask(kFloats, mask) << (i % 8);
  }
}

HWY_INLINE hn::Vec<Ints> AppendBit(hn::Vec<Ints> code, Mask bit) {
  const auto doubled = hn::Add(code, code);
  return hn::MaskedAddOr(doubled, hn::RebindMask(kInts, bit), doubled, hn::Set(kInts, 1));
}

HWY_INLINE Vector NegateIf(Mask mask, Vector v) {
  if constexpr (kLanes == 16) return hn::IfThenElse(mask, hn::Neg(v), v);
  return hn::Xor(v, hn::IfThenElseZero(mask, hn::SignBit(kFloats)));
}

// Adds the vector at position i to the columns from i % kColumns on.
class ColumnSum {
 public:
  HWY_INLINE void Add(size_t i, Vector v) {
    float* at = columns_ + (kLanes == kColumns ? 0 : i % kColumns);
    hn::Store(hn::Add(hn::Load(kFloats, at), v), kFloats, at);
  }
  double total() const {
    double sum = 0;
    for (float column : columns_) sum += column;
    return sum;
  }

 private:
  HWY_ALIGN float columns_[kColumns] = {};
};

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
