#include "kernels/robust/gram.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/robust/lookahead.h"
#include "kernels/robust/order.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/robust/gram.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "hwy/highway.h"
#include "kernels/robust/load-inl.h"

// Each sum runs over the lanes of one 64-byte line whatever the vector width, so that every
// instruction set rounds alike.
HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// A panel holds a chunk of kGroup centred rows, interleaved line by line, and stays in the L1
// cache.
constexpr size_t kGroup = 4;
constexpr size_t kChunkBytes = 4096;
constexpr size_t kChunk = kChunkBytes / sizeof(float);
// So many panels stay in the L2 cache while all the others pass by.
constexpr size_t kResidentPanels = 24;
// Runs this short are cheap enough to take in float64 always.
constexpr size_t kShortRun = 256;

template <typename T>
constexpr size_t kLine = 64 / sizeof(T);
template <typename T>
constexpr size_t kPanel = kGroup * kChunkBytes / sizeof(T);

template <typename T>
HWY_INLINE T SumOfLine(const T* line) {
  const hn::Full128<T> d;
  const size_t lanes = hn::Lanes(d);
  const auto left = hn::Add(hn::Load(d, line), hn::Load(d, line + lanes));
  const auto right = hn::Add(hn::Load(d, line + 2 * lanes), hn::Load(d, line + 3 * lanes));
  return hn::ReduceSum(d, hn::Add(left, right));
}

// Writes a row less the centre into its lines of a panel, and returns the largest magnitude.
template <typename T, typename Stored>
HWY_INLINE T Centre(const Stored* row, size_t size, const T* centre, T* lines) {
  const hn::ScalableTag<T> d;
  auto largest = hn::Zero(d);
  for (size_t at = 0; at < size; at += kLine<T>, lines += kGroup * kLine<T>) {
    Padded<Stored, kLine<T>> padded;
    const Stored* from = padded.Read(row + at, size - at);
    for (size_t lane = 0; lane < kLine<T>; lane += hn::Lanes(d)) {
      auto offset = hn::Sub(LoadAs(d, from + lane), hn::LoadU(d, centre + at + lane));
      if constexpr (sizeof(Stored) == 8) {
        offset = hn::Clamp(offset, hn::Set(d, -kFarthest), hn::Set(d, kFarthest));
      }
      largest = hn::Max(largest, hn::Abs(offset));
      hn::Store(offset, d, lines + lane);
    }
  }
  return hn::ReduceMax(d, largest);
}

// With two columns GCC would load a vector once for each use, and loads would set the pace.
template <class V>
HWY_INLINE V InRegister(V v) {
#if HWY_TARGET == HWY_AVX2
  asm("" : "+x"(v.raw));
#endif
  return v;
}

// Lane-wise sums of the products of each row of panel `a` with each row of panel `b`.
template <typename T>
HWY_INLINE void Multiply(const T* a, const T* b, size_t lines, T (*out)[kGroup][kLine<T>],
                         Lookahead& ahead) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  constexpr size_t kColumns = HWY_REGISTERS >= 32 ? 4 : 2;
  constexpr size_t kTrips = kGroup / kColumns * 64 / sizeof(V);  // Over each line.
  for (size_t column = 0; column < kGroup; column += kColumns) {
    for (size_t lane = 0; lane < kLine<T>; lane += hn::Lanes(d)) {
      V sums[kGroup * kColumns];
      HWY_UNROLL(16)
      for (V& sum : sums) sum = hn::Zero(d);
      for (size_t at = lane; at < lines * kGroup * kLine<T>; at += kGroup * kLine<T>) {
        if (at % (4 * kTrips * kGroup * kLine<T>) == lane) ahead.Fetch();
        V left = hn::Zero(d);
        HWY_UNROLL(16)
        for (size_t k = 0; k < kGroup * kColumns; ++k) {
          if (k % kColumns == 0) left = InRegister(hn::Load(d, a + at + k / kColumns * kLine<T>));
          const V right = hn::Load(d, b + at + (column + k % kColumns) * kLine<T>);
          sums[k] = Fused(d, left, right, sums[k]);
        }
      }
      HWY_UNROLL(16)
      for (size_t k = 0; k < kGroup * kColumns; ++k) {
        hn::Store(sums[k], d, out[k / kColumns][column + k % kColumns] + lane);
      }
    }
  }
}

// Adds the products of `size` coordinates from `at`, in T. Returns false, having added nothing, if
// squares would overflow float32 or lose digits below its range.
template <typename T>
bool AddChunk(std::span<const View> rows, size_t at, size_t size, const T* centre, T* panels,
              double* gram) {
  const size_t n = rows.size(), groups = hwy::DivCeil(n, kGroup);
  const size_t lines = hwy::DivCeil(size, kLine<T>);
  for (size_t i = 0; i < groups * kGroup; ++i) {
    T* to = panels + i / kGroup * kPanel<T> + i % kGroup * kLine<T>;
    const T largest = VisitFloats(rows[std::min(i, n - 1)], [&](const auto* row) HWY_ATTR -> T {
      if constexpr (sizeof(*row) <= sizeof(T)) return Centre(row + at, size, centre, to);
      return INFINITY;
    });
    if (sizeof(T) == 4 && largest != 0 && !(largest > 0x1p-40 && largest < 0x1p55)) return false;
  }
  const size_t width = Width(rows[0].dtype);
  Lookahead ahead(rows, (at + size) * width, hwy::RoundUpTo(size * width, Lookahead::kStep));
  for (size_t resident = 0; resident < groups; resident += kResidentPanels) {
    for (size_t a = resident; a < groups; ++a) {
      for (size_t b = resident; b < std::min(a + 1, resident + kResidentPanels); ++b) {
        alignas(64) T sums[kGroup][kGroup][kLine<T>];
        Multiply(panels + a * kPanel<T>, panels + b * kPanel<T>, lines, sums, ahead);
        for (size_t i = a * kGroup; i < std::min(n, (a + 1) * kGroup); ++i) {
          for (size_t j = b * kGroup; j < std::min(i + 1, (b + 1) * kGroup); ++j) {
            gram[PairIndex(i, j)] += SumOfLine(sums[i % kGroup][j % kGroup]);
          }
        }
      }
    }
  }
  return true;
}

size_t PanelBytes(size_t rows) { return hwy::RoundUpTo(rows, kGroup) * kChunkBytes; }

bool AddGramImpl(std::span<const View> rows, double* gram, std::byte* workspace) {
  const size_t n = rows.size(), size = rows[0].size;
  std::byte* order = workspace + PanelBytes(n);
  const std::span<View> chunk(reinterpret_cast<View*>(order + OrderWorkspace(n)), n);
  for (size_t at = 0; at < size; at += kChunk) {
    const size_t count = std::min(kChunk, size - at);
    alignas(64) double centre[kChunk];
    std::fill(centre + count, centre + kChunk, 0);
    for (size_t i = 0; i < n; ++i) chunk[i] = rows[i].Slice(at, count);
    if (!MeanOfRanks(chunk, {.first = (n - 1) / 2}, centre, nullptr, order)) return false;

    if (size > kShortRun && rows[0].dtype != DType::kF64) {
      alignas(64) float narrow[kChunk];
      for (size_t i = 0; i < kChunk; i += hn::Lanes(DD()))
        StoreAs(LoadAs(DD(), centre + i), narrow + i);
      if (AddChunk(rows, at, count, narrow, reinterpret_cast<float*>(workspace), gram)) continue;
    }
    for (size_t half = 0; half < count; half += kChunk / 2) {
      AddChunk(rows, at + half, std::min(kChunk / 2, count - half), centre + half,
               reinterpret_cast<double*>(workspace), gram);
    }
  }
  return true;
}

template <typename Stored, typename T>
HWY_INLINE double SumOfSquares(const Stored* row, size_t size, double scale, const T* centre) {
  constexpr size_t kStep = 4 * kLine<double>, kVectors = kStep * sizeof(double) / sizeof(VD);
  const DD d;
  VD sums[kVectors];
  HWY_UNROLL(16)
  for (VD& sum : sums) sum = hn::Zero(d);
  for (size_t at = 0; at < size; at += kStep) {
    Padded<Stored, kStep> padded_row;
    Padded<T, kStep> padded_centre;
    const Stored* x = padded_row.Read(row + at, size - at);
    const T* c = centre ? padded_centre.Read(centre + at, size - at) : nullptr;
    HWY_UNROLL(4)
    for (size_t k = 0; k < kVectors; ++k) {
      VD offset = hn::Mul(LoadAs(d, x + k * hn::Lanes(d)), hn::Set(d, scale));
      if (c) offset = hn::Sub(offset, LoadAs(d, c + k * hn::Lanes(d)));
      sums[k] = hn::Add(sums[k], hn::Mul(offset, offset));
    }
  }
  alignas(64) double lanes[kStep];
  HWY_UNROLL(16)
  for (size_t k = 0; k < kVectors; ++k) hn::Store(sums[k], d, lanes + k * hn::Lanes(d));
  double total = 0;
  for (double lane : lanes) total += lane;
  return total;
}

double SquaredDistanceImpl(View row, View centre) {
  return VisitFloats(row, [&](const auto* x) HWY_ATTR {
    return centre.dtype == DType::kF64 ? SumOfSquares(x, row.size, row.scale, centre.as<double>())
                                       : SumOfSquares(x, row.size, row.scale, centre.as<float>());
  });
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(AddGramImpl);
HWY_EXPORT(SquaredDistanceImpl);

size_t GramWorkspace(size_t rows) {
  return HWY_NAMESPACE::PanelBytes(rows) + OrderWorkspace(rows) + rows * sizeof(View);
}

bool AddGram(std::span<const View> rows, double* gram, std::byte* workspace) {
  return HWY_DYNAMIC_DISPATCH(AddGramImpl)(rows, gram, workspace);
}

double SquaredDistance(View row, View centre) {
  return HWY_DYNAMIC_DISPATCH(SquaredDistanceImpl)(row, centre);
}

}  // namespace aggrex::kernels
#endif
