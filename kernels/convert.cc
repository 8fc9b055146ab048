#include "kernels/convert.h"

#include <algorithm>
#include <cmath>

#include "hwy/cache_control.h"
#include "kernels/float8.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cc"
#include "hwy/foreach_target.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<double> kDoubles;

// Multiplies in the lanes of `d`, and stores as Out.
template <class D, typename In, typename Out>
bool Convert(D d, const In* in, size_t size, hn::TFromD<D> scale, Out* out) {
  const hn::Rebind<Out, D> d_out;
  auto nan_if_not_finite = hn::Zero(d_out);
  ForVectors(d, size, [&](size_t i, size_t count) AGGREX_BODY {
    const auto product = hn::Mul(LoadAs(d, in + i, count), hn::Set(d, scale));
    auto result = hn::Zero(d_out);
    if constexpr (std::is_same_v<Out, hn::TFromD<D>>) {
      result = product;
    } else {
      result = hn::DemoteTo(d_out, product);
    }
    StoreUpTo(result, d_out, out + i, count);
    nan_if_not_finite = hn::Or(nan_if_not_finite, hn::Sub(result, result));
  });
  return hn::AllFalse(d_out, hn::IsNaN(nan_if_not_finite));
}

bool ToFloatLanes(View in, float* out) {
  const float scale = in.scale;
  if (in.dtype != DType::kF64 && std::isnormal(scale)) {
    return VisitNarrow(
        in, [&](auto* data) HWY_ATTR { return Convert(kFloats, data, in.size, scale, out); });
  }
  return VisitFloats(
      in, [&](auto* data) HWY_ATTR { return Convert(kDoubles, data, in.size, in.scale, out); });
}

bool ToDoubleLanes(View in, double* out) {
  return VisitFloats(
      in, [&](auto* data) HWY_ATTR { return Convert(kDoubles, data, in.size, in.scale, out); });
}

// Looks at the exponent bits alone, which are all ones in NaNs and infinities. use(bits, d, i) gets
// each vector, from kParts parts of the input side by side.
template <size_t kParts, typename Bits, typename Use>
size_t FindFullExponent(View in, Bits exponent, Use use) {
  const hn::ScalableTag<Bits> d;
  const auto mask = hn::Set(d, exponent);
  const Bits* const data = in.as<Bits>();
  const size_t size = in.size, lanes = hn::Lanes(d);
  auto largest = hn::Zero(d);
  const auto exponents = [&](size_t i, size_t count) AGGREX_BODY {
    const auto bits = LoadAs(d, data + i, count);
    use(bits, d, i);
    return hn::And(bits, mask);
  };
  size_t i = 0;
  constexpr size_t kLine = 64 / sizeof(Bits);
  const size_t part = size / (kParts * kLine) * kLine;
  for (; i < part; i += kLine) {
    // Stores that wait for memory keep the processor from running ahead in one stream by itself.
    if (kParts == 1) __builtin_prefetch(data + i + 16 * kLine);
    HWY_UNROLL(16)
    for (size_t v = 0; v < kParts * kLine; v += lanes) {
      largest = hn::Max(largest, exponents(v / kLine * part + i + v % kLine, lanes));
    }
  }
  for (i *= kParts; i < size; i += lanes) largest = hn::Max(largest, exponents(i, size - i));
  if (hn::AllFalse(d, hn::Eq(largest, mask))) return size;
  return std::find_if(data, data + size, [&](Bits bits) { return (bits & exponent) == exponent; }) -
         data;
}

template <size_t kParts, typename Use>
HWY_INLINE size_t FindNonFiniteAnd(View in, Use use) {
  if (Width(in.dtype) == 2)
    return FindFullExponent<kParts, int16_t>(in, in.dtype == DType::kF16 ? 0x7C00 : 0x7F80, use);
  if (in.dtype == DType::kF32) return FindFullExponent<kParts, int32_t>(in, 0x7F800000, use);
  return FindFullExponent<kParts, int64_t>(in, int64_t{0x7FF} << 52, use);
}

size_t FindNonFiniteLanes(View in) {
  return FindNonFiniteAnd<kStreams>(in, [](auto, auto, size_t) AGGREX_BODY {});
}

size_t FindNonFiniteAndCopyLanes(View in, void* out, bool cold) {
  const size_t found = FindNonFiniteAnd<1>(in, [=]<class D>(auto bits, D d, size_t i) AGGREX_BODY {
    if (cold) {
      hn::Stream(bits, d, static_cast<hn::TFromD<D>*>(out) + i);
    } else {
      hn::Store(bits, d, static_cast<hn::TFromD<D>*>(out) + i);
    }
  });
  hwy::FlushStream();
  return found;
}

void CopyColdLanes(const std::byte* in, size_t size, std::byte* out) {
  const hn::ScalableTag<uint8_t> d;
  const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(out) % 64);
  const size_t tail = size - (size - head) % 64;
  std::copy_n(in, head, out);
  for (size_t i = head; i < tail; i += hn::Lanes(d)) {
    hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(in + i)), d,
               reinterpret_cast<uint8_t*>(out + i));
  }
  std::copy(in + tail, in + size, out + tail);
  hwy::FlushStream();
}

template <class D, typename A, typename B>
void SubtractAs(D d, const A* a, const B* b, size_t size, void* out) {
  ForVectors(d, size, [&](size_t i, size_t count) AGGREX_BODY {
    __builtin_prefetch(a + i + 2048 / sizeof(A));
    StoreUpTo(hn::Sub(LoadAs(d, a + i, count), LoadAs(d, b + i, count)), d,
              static_cast<hn::TFromD<D>*>(out) + i, count);
  });
}

void SubtractLanes(View a, View b, void* out) {
  if (a.dtype == DType::kF64) {
    SubtractAs(kDoubles, a.as<double>(), b.as<double>(), a.size, out);
    return;
  }
  VisitNarrow(a, [&](auto* left) HWY_ATTR {
    VisitNarrow(b, [&](auto* right) HWY_ATTR { SubtractAs(kFloats, left, right, a.size, out); });
  });
}

// Stores `sum` as T, given that its magnitude is below Overflow<T>.
template <typename T>
HWY_INLINE void StoreRounded(hn::Vec<decltype(kDoubles)> sum, T* out, size_t count) {
  const hn::Rebind<float, decltype(kDoubles)> floats;
  if constexpr (sizeof(T) == 8) {
    StoreUpTo(sum, kDoubles, out, count);
  } else if constexpr (sizeof(T) == 4) {
    StoreUpTo(hn::DemoteTo(floats, sum), floats, out, count);
  } else {
    // Rounding to odd at 13 bits is exact in float32, and leaves the second rounding correct.
    const hn::RebindToUnsigned<decltype(kDoubles)> words;
    const auto dropped = hn::Set(words, (uint64_t{1} << 39) - 1);
    const auto bits = hn::BitCast(words, sum);
    const auto odd = hn::AndNot(dropped, hn::Or(bits, hn::Add(hn::And(bits, dropped), dropped)));
    const auto narrow = hn::DemoteTo(floats, hn::BitCast(kDoubles, odd));
    const hn::Rebind<uint16_t, decltype(kDoubles)> halves;
    StoreUpTo(hn::BitCast(halves, hn::DemoteTo(hn::Rebind<T, decltype(kDoubles)>(), narrow)),
              halves, reinterpret_cast<uint16_t*>(out), count);
  }
}

// The smallest magnitude that rounds to infinity.
constexpr double Overflow(DType dtype) {
  if (dtype == DType::kF16) return 0x1.FFEp15;
  if (dtype == DType::kBF16) return 0x1.FFp127;
  return dtype == DType::kF32 ? 0x1.FFFFFFp127 : INFINITY;
}

size_t RoundToLanes(DType dtype, const double* in, size_t size, void* out) {
  const double limit = Overflow(dtype);
  auto fits = hn::MaskFalse(kDoubles);
  fits = hn::Not(fits);
  VisitFloats({dtype}, [&]<typename T>(const T*) HWY_ATTR {
    ForVectors(kDoubles, size, [&](size_t i, size_t count) AGGREX_BODY {
      const auto sum = LoadAs(kDoubles, in + i, count);
      fits = hn::And(fits, hn::Lt(hn::Abs(sum), hn::Set(kDoubles, limit)));
      StoreRounded(sum, static_cast<T*>(out) + i, count);
    });
  });
  if (hn::AllTrue(kDoubles, fits)) return size;
  return std::find_if(in, in + size, [&](double x) { return !(std::abs(x) < limit); }) - in;
}

void AddToLanes(View base, double* sums) {
  VisitFloats(base, [&](auto* data) HWY_ATTR {
    ForVectors(kDoubles, base.size, [&](size_t i, size_t count) AGGREX_BODY {
      // Written as a difference, so that adding zero keeps the sign of a zero in the base.
      const auto negated = hn::Sub(hn::Zero(kDoubles), LoadAs(kDoubles, sums + i, count));
      StoreUpTo(hn::Sub(LoadAs(kDoubles, data + i, count), negated), kDoubles, sums + i, count);
    });
  });
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(ToFloatLanes);
HWY_EXPORT(ToDoubleLanes);
HWY_EXPORT(FindNonFiniteLanes);
HWY_EXPORT(FindNonFiniteAndCopyLanes);
HWY_EXPORT(CopyColdLanes);
HWY_EXPORT(SubtractLanes);
HWY_EXPORT(RoundToLanes);
HWY_EXPORT(AddToLanes);

bool ToFloat(View in, float* out) {
  if (IsFloat8(in.dtype)) {
    const auto& values = Float8Values(in.dtype);
    for (size_t i = 0; i < in.size; ++i) out[i] = values[in.as<uint8_t>()[i]];
    in = {DType::kF32, out, in.size, in.scale};
  }
  return HWY_DYNAMIC_DISPATCH(ToFloatLanes)(in, out);
}

bool ToDouble(View in, double* out) {
  if (IsFloat8(in.dtype)) {
    const auto& values = Float8Values(in.dtype);
    for (size_t i = 0; i < in.size; ++i) out[i] = values[in.as<uint8_t>()[i]];
    in = {DType::kF64, out, in.size, in.scale};
  }
  return HWY_DYNAMIC_DISPATCH(ToDoubleLanes)(in, out);
}

size_t FindNonFinite(View in) { return HWY_DYNAMIC_DISPATCH(FindNonFiniteLanes)(in); }

size_t FindNonFiniteAndCopy(View in, void* out, bool cold) {
  return HWY_DYNAMIC_DISPATCH(FindNonFiniteAndCopyLanes)(in, out, cold);
}

void CopyCold(const std::byte* in, size_t size, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(CopyColdLanes)(in, size, out);
}

void Subtract(View a, View b, void* out) { HWY_DYNAMIC_DISPATCH(SubtractLanes)(a, b, out); }

void AddTo(View base, double* sums) { HWY_DYNAMIC_DISPATCH(AddToLanes)(base, sums); }

size_t RoundTo(DType dtype, const double* in, size_t size, void* out) {
  if (!IsFloat8(dtype)) return HWY_DYNAMIC_DISPATCH(RoundToLanes)(dtype, in, size, out);
  for (size_t i = 0; i < size; ++i) {
    const std::optional<uint8_t> code = RoundToFloat8(dtype, in[i]);
    if (!code) return i;
    static_cast<uint8_t*>(out)[i] = *code;
  }
  return size;
}

}  // namespace aggrex::kernels
#endif
