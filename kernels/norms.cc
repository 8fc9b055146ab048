#include "kernels/norms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norms.cc"
#include "hwy/foreach_target.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// Sums run in this many interleaved lanes whatever the vector width, which fixes their bits.
constexpr size_t kSumLanes = 16;

template <typename T>
BlockNorms Measure(const T* data, size_t size, double factor) {
  constexpr hn::CappedTag<double, 8> kDoubles;
  constexpr size_t kLanes = hn::MaxLanes(kDoubles);
  constexpr size_t kVectors = kSumLanes / kLanes;
  hn::Vec<decltype(kDoubles)> magnitudes[kVectors], squares[kVectors], largest[kVectors];
  for (size_t v = 0; v < kVectors; ++v)
    magnitudes[v] = squares[v] = largest[v] = hn::Zero(kDoubles);

  auto step = [&](size_t i, size_t count) AGGREX_BODY {
    HWY_UNROLL(8)
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t skip = std::min(count, v * kLanes);
      auto x = hn::Abs(LoadAs(kDoubles, data + i + skip, count - skip));
      largest[v] = hn::Max(largest[v], x);
      if constexpr (std::is_same_v<T, double>) {
        x = hn::Mul(x, hn::Set(kDoubles, factor));
        squares[v] = hn::Add(hn::Mul(x, x), squares[v]);
      } else {
        squares[v] = hn::MulAdd(x, x, squares[v]);  // The square is exact, fused or not.
      }
      magnitudes[v] = hn::Add(magnitudes[v], x);
    }
  };
  size_t i = 0;
  const size_t part = size / (kStreams * kSumLanes) * kSumLanes;
  for (; i < part; i += kSumLanes) {
    HWY_UNROLL(4)
    for (size_t stream = 0; stream < kStreams; ++stream) step(stream * part + i, kSumLanes);
  }
  for (i *= kStreams; i + kSumLanes <= size; i += kSumLanes) step(i, kSumLanes);
  if (i < size) step(i, size - i);

  BlockNorms norms;
  for (size_t v = 0; v < kVectors; ++v) {
    double lanes[2][kLanes];
    hn::StoreU(magnitudes[v], kDoubles, lanes[0]);
    hn::StoreU(squares[v], kDoubles, lanes[1]);
    norms.magnitudes = std::accumulate(lanes[0], lanes[0] + kLanes, norms.magnitudes);
    norms.squares = std::accumulate(lanes[1], lanes[1] + kLanes, norms.squares);
    norms.largest = std::max(norms.largest, hn::ReduceMax(kDoubles, largest[v]));
  }
  if (std::isnan(norms.magnitudes)) norms.largest = INFINITY;
  return norms;
}

BlockNorms NormsLanes(View view, double factor) {
  return VisitFloats(view, [&](auto* data) HWY_ATTR { return Measure(data, view.size, factor); });
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(NormsLanes);

BlockNorms NormsOf(View view) {
  BlockNorms norms = HWY_DYNAMIC_DISPATCH(NormsLanes)(view, 1);
  const int shifted = (norms.largest > 0x1p200) - (norms.largest < 0x1p-200 && norms.largest > 0);
  if (shifted == 0 || std::isinf(norms.largest)) return norms;
  norms = HWY_DYNAMIC_DISPATCH(NormsLanes)(view, std::ldexp(1, -shifted * kNormShift));
  norms.shifted = shifted;
  return norms;
}

}  // namespace aggrex::kernels
#endif
