#include "kernels/robust/gram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "kernels/convert.h"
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

// A panel holds a chunk of kGroup centred rows, and stays in the L1 cache. The rows take turns
// vector by vector: first with the first vector of each of their lines, then with the second.
constexpr size_t kGroup = 4;
constexpr size_t kChunkBytes = 2048;
constexpr size_t kChunk = kChunkBytes / sizeof(float);
constexpr size_t kChunkLines = kChunkBytes / 64;
// So many panels stay in the L2 cache while all the others pass by.
constexpr size_t kResidentPanels = 24;
// Runs this short are cheap enough to take in float64 always.
constexpr size_t kShortRun = 256;
// Two rows are crowded if their squared distance is less than this share of their squared
// distances from the centre. It then loses more than three bits to cancellation.
constexpr double kCrowded = 1.0 / 8;

template <typename T>
constexpr size_t kLine = 64 / sizeof(T);
constexpr size_t kLineVectors = 64 / sizeof(VD);

// The inner products of one panel's rows with another's.
template <typename T>
using Tile = std::array<std::array<T, kGroup>, kGroup>;

// With two columns GCC would load a vector once for each use, and loads would set the pace.
template <class V>
HWY_INLINE V InRegister(V v) {
#if HWY_TARGET == HWY_AVX2
  asm("" : "+x"(v.raw));
#endif
  return v;
}

// Adds up each of kGroup lines: first the two halves, then the two halves of that, and so on.
template <typename T>
HWY_INLINE void SumLines(const T (*lines)[kLine<T>], T* out) {
  const hn::Full128<T> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[kGroup];
  HWY_UNROLL(4)
  for (size_t i = 0; i < kGroup; ++i) {
    const auto quarter = [&](size_t k) AGGREX_BODY { return hn::Load(d, lines[i] + k * kLanes); };
    sums[i] = (quarter(0) + quarter(2)) + (quarter(1) + quarter(3));
  }
  const auto halves = [&](size_t i) AGGREX_BODY {
    return hn::ConcatLowerLower(d, sums[i + 1], sums[i]) +
           hn::ConcatUpperUpper(d, sums[i + 1], sums[i]);
  };
  const auto left = halves(0), right = halves(2);
  if constexpr (kLanes == kGroup) {
    hn::StoreU(hn::ConcatEven(d, right, left) + hn::ConcatOdd(d, right, left), d, out);
  } else {
    hn::StoreU(left, d, out);
    hn::StoreU(right, d, out + kLanes);
  }
}

template <typename T>
HWY_INLINE Tile<T> SumLines(const T (&lines)[kGroup][kGroup][kLine<T>]) {
  Tile<T> tile;
  HWY_UNROLL(4)
  for (size_t i = 0; i < kGroup; ++i) SumLines(lines[i], tile[i].data());
  return tile;
}

// The products of one chunk of all rows, in T.
template <typename T>
class Chunk {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr size_t kPart = kChunkLines * kGroup, kPanel = kLineVectors * kPart;
  static constexpr size_t kColumns = HWY_REGISTERS >= 32 ? 4 : 2;
  // The vectors that are multiplied for each step of the lookahead. The more trips there are over
  // each line, the fewer steps each makes.
  static constexpr size_t kStride = 4 * kLineVectors * kGroup * (kGroup / kColumns);

 public:
  Chunk(std::span<const View> rows, size_t at, size_t size, std::byte* workspace, Lookahead& ahead)
      : rows_(rows),
        at_(at),
        size_(size),
        length_(hwy::RoundUpTo(hwy::DivCeil(size, kLine<T>) * kGroup, kStride)),
        groups_(hwy::DivCeil(rows.size(), kGroup)),
        panels_(reinterpret_cast<V*>(workspace)),
        diagonal_(reinterpret_cast<Tile<T>*>(panels_ + groups_ * kPanel)),
        ahead_(ahead) {}

  // Fills the panels, and multiplies each by itself. Returns false if float32 will not do, since a
  // square is not finite or would lose digits below its range.
  bool Centre(const T* centre) {
    for (size_t group = 0; group < groups_; ++group) {
      VisitFloats(rows_[0], [&]<typename Stored>(const Stored*) HWY_ATTR {
        if constexpr (sizeof(Stored) <= sizeof(T)) Fill<Stored>(group, centre);
      });
      for (size_t k = 0; sizeof(T) == 4 && k < kGroup; ++k) {
        const T square = diagonal_[group][k][k];
        if (!(square > 0x1p-70 && square < 0x1p120) && !AtCentre(group, k)) return false;
      }
    }
    return true;
  }

  // Whether the centre is about as near to every majority of the rows as those are to each other.
  // All pairs in a majority that is far from it are crowded, and many such pairs share a panel.
  bool NearEveryMajority() const {
    const size_t n = rows_.size();
    size_t crowded = 0;
    for (size_t i = 0; i < n; ++i) {
      const Tile<T>& tile = diagonal_[i / kGroup];
      const size_t k = i % kGroup;
      bool found = false;
      for (size_t j = 0; j < k; ++j) {
        const double both = double{tile[k][k]} + tile[j][j];
        found |= both - 2.0 * tile[k][j] < kCrowded * both;
      }
      crowded += found;
    }
    return crowded + groups_ <= n / 2;
  }

  void AddTo(double* gram) {
    for (size_t first = 0; first < groups_; first += kResidentPanels) {
      for (size_t a = first; a < groups_; ++a) {
        const size_t end = std::min(a + 1, first + kResidentPanels);
        const size_t height = std::min(kGroup, rows_.size() - a * kGroup);
        double* to[kGroup];
        for (size_t k = 0; k < kGroup; ++k) {
          to[k] = gram + PairIndex(a * kGroup + std::min(k, height - 1), first * kGroup);
        }
        // Products wait here, so that they join the float64 sums in long runs.
        alignas(64) T strip[kGroup][kResidentPanels * kGroup];
        for (size_t b = first; b < end; ++b) {
          const size_t column = (b - first) * kGroup;
          HWY_UNROLL(4)
          for (const double* row : to) __builtin_prefetch(row + column);
          const Tile<T> tile = a == b          ? diagonal_[a]
                               : ahead_.busy() ? Multiply<true>(a, b)
                                               : Multiply<false>(a, b);
          HWY_UNROLL(4)
          for (size_t k = 0; k < kGroup; ++k) {
            std::memcpy(strip[k] + column, &tile[k], sizeof(tile[k]));
          }
        }
        for (size_t k = 0; k < height; ++k) {
          const size_t width = std::min(end * kGroup, a * kGroup + k + 1) - first * kGroup;
          ForVectors(DD(), width, [&](size_t j, size_t count) AGGREX_BODY {
            const VD sum = LoadAs(DD(), to[k] + j, count) + LoadAs(DD(), strip[k] + j, count);
            StoreUpTo(sum, DD(), to[k] + j, count);
          });
        }
      }
    }
  }

 private:
  // Writes a group's rows less the centre into its panel, and their products into the lower
  // triangle of its diagonal tile.
  template <typename Stored>
  HWY_NOINLINE void Fill(size_t group, const T* centre) {
    const D d;
    const size_t size = size_, whole = size / kLine<T> * kLine<T>;
    const Stored* rows[kGroup];
    const Stored* tails[kGroup] = {};
    Padded<Stored, kLine<T>> padded[kGroup];
    for (size_t k = 0; k < kGroup; ++k) {
      rows[k] = rows_[std::min(group * kGroup + k, rows_.size() - 1)].template as<Stored>() + at_;
      if (whole < size) tails[k] = padded[k].Read(rows[k] + whole, size - whole);
    }
    // The lines for each step of the lookahead. With few panels, few steps come from Multiply.
    const size_t pace = std::clamp<size_t>(std::bit_floor(groups_), 2, 8) * kLineVectors / 2;
    Lookahead::Cursor ahead = ahead_.cursor;
    alignas(64) T lanes[kGroup][kGroup][kLine<T>];
    for (size_t part = 0; part < kLineVectors; ++part) {
      const size_t lane = part * hn::Lanes(d);
      V* to = panels_ + group * kPanel + part * kPart;
      V* const end = to + length_;
      V sums[kGroup * kGroup];
      HWY_UNROLL(16)
      for (V& sum : sums) sum = hn::Zero(d);
      const auto line = [&](const Stored* const* from, size_t i, size_t at) AGGREX_BODY {
        const V middle = hn::LoadU(d, centre + at);
        V offsets[kGroup];
        HWY_UNROLL(4)
        for (size_t k = 0; k < kGroup; ++k) {
          offsets[k] = hn::Sub(LoadAs(d, from[k] + i), middle);
          if constexpr (sizeof(Stored) == 8) {
            offsets[k] = hn::Clamp(offsets[k], hn::Set(d, -kFarthest), hn::Set(d, kFarthest));
          }
          *to++ = offsets[k];
          HWY_UNROLL(4)
          for (size_t j = 0; j <= k; ++j) {
            sums[k * kGroup + j] = Fused(d, offsets[k], offsets[j], sums[k * kGroup + j]);
          }
        }
      };
      for (size_t at = lane; at < whole; at += kLine<T>) {
        if ((at / kLine<T> & (pace - 1)) == 0) ahead.FetchStep();
        line(rows, at, at);
      }
      if (whole < size) line(tails, lane, whole + lane);
      HWY_UNROLL(16)
      for (size_t k = 0; k < kGroup * kGroup; ++k) {
        hn::Store(sums[k], d, lanes[k / kGroup][k % kGroup] + lane);
      }
      while (to != end) *to++ = hn::Zero(d);
    }
    ahead_.cursor = ahead;
    diagonal_[group] = SumLines(lanes);
  }

  bool AtCentre(size_t group, size_t row) const {
    V bits = hn::Zero(D());
    for (size_t part = 0; part < kLineVectors; ++part) {
      const V* const offsets = panels_ + group * kPanel + part * kPart;
      for (size_t at = row; at < length_; at += kGroup) bits = hn::Or(bits, offsets[at]);
    }
    return hn::AllTrue(D(), hn::Eq(bits, hn::Zero(D())));
  }

  // It prefetches the next chunk if kAhead, and else the part of a panel that follows.
  template <bool kAhead>
  HWY_INLINE Tile<T> Multiply(size_t a, size_t b) {
    const D d;
    const size_t length = length_;
    Lookahead::Cursor ahead = ahead_.cursor;
    alignas(64) T lanes[kGroup][kGroup][kLine<T>];
    for (size_t part = 0; part < kLineVectors; ++part) {
      for (size_t column = 0; column < kGroup; column += kColumns) {
        const V* rows = panels_ + a * kPanel + part * kPart;
        const V* columns = panels_ + b * kPanel + part * kPart + column;
        V sums[kGroup * kColumns];
        HWY_UNROLL(16)
        for (V& sum : sums) sum = hn::Zero(d);
        for (const V* const end = rows + length; rows != end; rows += kStride, columns += kStride) {
          if (kAhead) ahead.FetchStep();
          HWY_UNROLL(16)
          for (size_t at = 0; at < kStride; at += kGroup) {
            HWY_UNROLL(4)
            for (size_t k = 0; !kAhead && k < kColumns; k += kLineVectors) {
              KeepInPlace();
              __builtin_prefetch(columns + kPart + at + k);
            }
            V left = hn::Zero(d);
            HWY_UNROLL(16)
            for (size_t k = 0; k < kGroup * kColumns; ++k) {
              if (k % kColumns == 0) left = InRegister(rows[at + k / kColumns]);
              sums[k] = Fused(d, left, columns[at + k % kColumns], sums[k]);
            }
          }
        }
        HWY_UNROLL(16)
        for (size_t k = 0; k < kGroup * kColumns; ++k) {
          hn::Store(sums[k], d, lanes[k / kColumns][column + k % kColumns] + part * hn::Lanes(d));
        }
      }
    }
    if (kAhead) ahead_.cursor = ahead;
    return SumLines(lanes);
  }

  std::span<const View> rows_;
  size_t at_;
  size_t size_;
  size_t length_;  // The vectors in use of each part of a panel.
  size_t groups_;
  V* panels_;
  Tile<T>* diagonal_;
  Lookahead& ahead_;
};

size_t PanelBytes(size_t rows) {
  return hwy::DivCeil(rows, kGroup) * (kGroup * kChunkBytes + sizeof(Tile<double>));
}

// Tries the first row as the centre of a chunk, which saves finding the median.
bool AddAboutFirst(std::span<const View> rows, size_t at, size_t count, double* gram,
                   std::byte* workspace, Lookahead& ahead) {
  alignas(64) float centre[kChunk] = {};
  if (!ToFloat(rows[0].Slice(at, count), centre)) return false;
  Chunk<float> chunk(rows, at, count, workspace, ahead);
  if (!chunk.Centre(centre) || !chunk.NearEveryMajority()) return false;
  chunk.AddTo(gram);
  return true;
}

// Returns false if a value is not finite.
bool AddAboutMedian(std::span<const View> rows, size_t at, size_t count, bool narrow, double* gram,
                    std::byte* workspace, Lookahead& ahead) {
  const size_t n = rows.size();
  std::byte* order = workspace + PanelBytes(n);
  const std::span<View> slices(reinterpret_cast<View*>(order + OrderWorkspace(n)), n);
  for (size_t i = 0; i < n; ++i) slices[i] = rows[i].Slice(at, count);
  alignas(64) double median[kChunk];
  std::fill(median + count, median + kChunk, 0);
  if (!MeanOfRanks(slices, {.first = (n - 1) / 2}, median, nullptr, order)) return false;

  if (narrow) {
    alignas(64) float centre[kChunk];
    std::ranges::copy(median, centre);
    if (Chunk<float> chunk(rows, at, count, workspace, ahead); chunk.Centre(centre)) {
      chunk.AddTo(gram);
      return true;
    }
  }
  for (size_t half = 0; half < count; half += kChunk / 2) {
    Chunk<double> chunk(rows, at + half, std::min(kChunk / 2, count - half), workspace, ahead);
    chunk.Centre(median + half);
    chunk.AddTo(gram);
  }
  return true;
}

bool AddGramImpl(std::span<const View> rows, double* gram, std::byte* workspace) {
  const size_t size = rows[0].size;
  const bool narrow = size > kShortRun && rows[0].dtype != DType::kF64;
  bool guessing = narrow;
  const size_t width = Width(rows[0].dtype);
  Lookahead ahead(rows, kChunk * width, kChunk * width);
  for (size_t at = 0; at < size; at += kChunk) {
    ahead.Aim((at + kChunk) * width);
    const size_t count = std::min(kChunk, size - at);
    guessing = guessing && AddAboutFirst(rows, at, count, gram, workspace, ahead);
    if (!guessing && !AddAboutMedian(rows, at, count, narrow, gram, workspace, ahead)) return false;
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
