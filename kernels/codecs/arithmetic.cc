#include "kernels/codecs/arithmetic.h"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codecs/arithmetic.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "kernels/codecs/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace {

// The sum of term(a[i], b[i]) in float64, where term(0, 0) is zero.
template <class Term>
HWY_INLINE double WideSum(const float* a, const float* b, size_t size, Term term) {
  const hn::CappedTag<double, kColumns / 2> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  constexpr size_t kWide = hn::MaxLanes(wide);
  hn::Vec<decltype(wide)> sums[kColumns / kWide];
  for (auto& sum : sums) sum = hn::Zero(wide);
  const auto add_row = [&](const float* x, const float* y) AGGREX_BODY {
#pragma GCC unroll 8
    for (size_t k = 0; k < kColumns / kWide; ++k) {
      sums[k] = hn::Add(sums[k], term(hn::PromoteTo(wide, hn::LoadU(narrow, x + k * kWide)),
                                      hn::PromoteTo(wide, hn::LoadU(narrow, y + k * kWide))));
    }
  };
  size_t i = 0;
  for (; i + kColumns <= size; i += kColumns) add_row(a + i, b + i);
  float last[2][kColumns] = {};
  std::copy(a + i, a + size, last[0]);
  std::copy(b + i, b + size, last[1]);
  add_row(last[0], last[1]);
  double columns[kColumns];
  for (size_t k = 0; k < kColumns / kWide; ++k) hn::StoreU(sums[k], wide, columns + k * kWide);
  return std::accumulate(columns, columns + kColumns, 0.0);
}

double Dot(std::span<const float> a, std::span<const float> b) {
  return WideSum(a.data(), b.data(), a.size(),
                 [](auto x, auto y) AGGREX_BODY { return hn::Mul(x, y); });
}

double SumOfMagnitudes(std::span<const float> values) {
  return WideSum(values.data(), values.data(), values.size(),
                 [](auto x, auto) AGGREX_BODY { return hn::Abs(x); });
}

void Multiply(std::span<const float> values, float factor, float* out) {
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const Vector v = LoadAs(kFloats, &values[i], count);
    StoreUpTo(hn::Mul(v, hn::Set(kFloats, factor)), kFloats, out + i, count);
  });
}

void AddMultiple(std::span<const float> a, float factor, std::span<const float> b, float* out) {
  ForVectors(kFloats, a.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const Vector product = hn::Mul(LoadAs(kFloats, &b[i], count), hn::Set(kFloats, factor));
    StoreUpTo(hn::Add(LoadAs(kFloats, &a[i], count), product), kFloats, out + i, count);
  });
}

void PackSigns(std::span<const float> values, uint8_t* plane) {
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    StorePlane(hn::Lt(LoadAs(kFloats, &values[i], count), hn::Zero(kFloats)), plane, i);
  });
}

void UnpackSigns(const uint8_t* plane, float magnitude, std::span<float> out) {
  ForVectors(kFloats, out.size(), [&](size_t i, size_t count) AGGREX_BODY {
    StoreUpTo(NegateIf(LoadPlane(plane, i), hn::Set(kFloats, magnitude)), kFloats, &out[i], count);
  });
}

}  // namespace
}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(Dot);
HWY_EXPORT(SumOfMagnitudes);
HWY_EXPORT(Multiply);
HWY_EXPORT(AddMultiple);
HWY_EXPORT(PackSigns);
HWY_EXPORT(UnpackSigns);

double Dot(std::span<const float> a, std::span<const float> b) {
  return HWY_DYNAMIC_DISPATCH(Dot)(a, b);
}
double SumOfMagnitudes(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(SumOfMagnitudes)(values);
}
void Multiply(std::span<const float> values, float factor, float* out) {
  HWY_DYNAMIC_DISPATCH(Multiply)(values, factor, out);
}
void AddMultiple(std::span<const float> a, float factor, std::span<const float> b, float* out) {
  HWY_DYNAMIC_DISPATCH(AddMultiple)(a, factor, b, out);
}
void PackSigns(std::span<const float> values, uint8_t* plane) {
  HWY_DYNAMIC_DISPATCH(PackSigns)(values, plane);
}
void UnpackSigns(const uint8_t* plane, float magnitude, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(UnpackSigns)(plane, magnitude, out);
}

}  // namespace aggrex::kernels
#endif
