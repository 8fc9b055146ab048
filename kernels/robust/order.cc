#include "kernels/robust/order.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/robust/order.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "hwy/highway.h"
#include "kernels/robust/average-inl.h"
#include "kernels/robust/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// Averages ranks of rows of T, tile by tile.
template <typename T>
class Selector {
  using Key = hwy::MakeSigned<T>;
  using Keys = Tile<Key>;
  using D = Keys::D;
  using V = Keys::V;
  static constexpr size_t kLanes = Keys::kLanes, kTile = Keys::kSize;

 public:
  Selector(std::span<const View> rows, Ranks ranks, std::byte* workspace)
      : rows_(rows),
        ranks_(ranks),
        slab_(SlabSize(rows.size())),
        kept_(reinterpret_cast<V*>(workspace)),
        tile_(rows, kept_ + kSlabs * slab_) {}

  bool Run(double* out, int64_t* outside) {
    // Within so many tiles, a row's count cannot overflow 16 bits.
    constexpr size_t kStretch = 16384 / kTile;
    const size_t size = rows_[0].size;
    // A short first tile lets the others start at cache lines, as far as the rows lie alike.
    const size_t skew = reinterpret_cast<uintptr_t>(rows_[0].data) % Lookahead::kLine / sizeof(T);
    size_t count = size < 32 * kTile ? std::min(size, kTile) : kTile - skew;
    tile_.Fetch(0, count);
    V largest = hn::Zero(D());
    for (size_t at = 0, tiles = 1; at < size; ++tiles) {
      const size_t next = at + count, next_count = std::min(kTile, size - next);
      tile_.Advance(run_, next, next_count);
      largest = hn::Max(largest, LargestMagnitudes());
      Select();
      if (outside) {
        tile_.CountOutside(bounds_);
        if (tiles % kStretch == 0 || next == size) tile_.MoveCountsTo(outside);
      }
      double ragged[kTile];
      AverageTo(count == kTile ? out + at : ragged);
      if (count < kTile) std::copy_n(ragged, count, out + at);
      at = next;
      count = next_count;
    }
    return hn::ReduceMax(D(), largest) < static_cast<Key>(hwy::ExponentMask<T>());
  }

 private:
  // They lie at the ends of the sorted runs.
  HWY_INLINE V LargestMagnitudes() const {
    const size_t n = rows_.size(), stride = slab_;
    V largest = hn::Zero(D());
    for (size_t first = 0; first < n; first += run_) {
      const V* const bottom = tile_.sorted() + first;
      const V* const top = tile_.sorted() + std::min(n, first + run_) - 1;
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        largest = hn::Max(largest, hn::Max(top[slab * stride], hn::Neg(bottom[slab * stride])));
      }
    }
    return largest;
  }

  // Sets the bounds, and keeps what else the average needs.
  HWY_INLINE void Select() {
    const size_t stride = slab_, half = half_;
    V* const sorted = tile_.sorted();
    if (most_ && Trim(half)) return;
    for (size_t slab = 0; most_ && slab < kSlabs; ++slab) {
      MergeRuns(sorted + slab * stride, rows_.size(), half, 2 * half);
    }
    if (few_) {
      MergeAtRanks(half);
    } else {
      const V *const low = sorted + ranks_.first, *const high = low + ranks_.count - 1;
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        bounds_.low[slab] = low[slab * stride];
        bounds_.high[slab] = high[slab * stride];
      }
    }
    if (!midpoint_) Keep();
  }

  HWY_INLINE void AverageTo(double* out) const {
    if (!midpoint_) return AverageKept(out);
    if constexpr (sizeof(T) < 8) {
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        Midpoint<T>(Keys::BitsOf(bounds_.low[slab]), Keys::BitsOf(bounds_.high[slab]),
                    out + slab * kLanes);
      }
    }
  }

  // Takes the ranks that the average needs from the sorted slabs.
  HWY_INLINE void Keep() const {
    const size_t stride = slab_, first = ranks_.nearest ? 0 : ranks_.first;
    const size_t end = ranks_.nearest ? rows_.size() : first + ranks_.count;
    const V* const sorted = tile_.sorted();
    V* const kept = kept_;
    for (size_t i = first; i < end; ++i) {
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        kept[i * kSlabs + slab] = Keys::BitsOf(sorted[slab * stride + i]);
      }
    }
  }

  HWY_NOINLINE void AverageKept(double* out) const {
    for (size_t slab = 0; slab < kSlabs; slab += kAbreast<T>) {
      Average(reinterpret_cast<const T*>(kept_ + slab), kSlabs, rows_.size(), ranks_,
              out + slab * kLanes);
    }
  }

  // Keeps the ranks from sorted halves, in no order, and sets the bounds. Pairs of places that add
  // up to one less than a rank have one value on each side of it. Returns false unless the sums
  // are exact in any order.
  HWY_INLINE bool Trim(size_t half) {
    const hn::RebindToUnsigned<D> words;
    const size_t stride = slab_, below = ranks_.first, count = ranks_.count;
    const size_t above = 2 * half - below - count;
    const V *const a = tile_.sorted(), *const b = a + half;
    V* kept = kept_ + below * kSlabs;
    hn::Vec<decltype(words)> least[kSlabs];
    V bound[kSlabs];
    const auto each = [&](auto step) AGGREX_BODY {
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) step(slab, slab * stride);
    };
    const auto keep = [&](size_t slab, V key) AGGREX_BODY {
      // Zeros wrap around.
      least[slab] =
          hn::Min(least[slab], hn::Sub(hn::BitCast(words, hn::Abs(key)), hn::Set(words, 1)));
      kept[slab] = Keys::BitsOf(key);
      return key;
    };
    each([&](size_t slab, size_t at) AGGREX_BODY {
      least[slab] = hn::BitCast(words, Keys::Highest());
      bound[slab] = below < half ? hn::Min(a[at + below], b[at + below]) : Keys::Highest();
    });
    for (const V *x = a, *y = b + below - 1; y >= b; ++x, --y, kept += kSlabs) {
      each([&](size_t slab, size_t at) AGGREX_BODY {
        bound[slab] = hn::Min(bound[slab], keep(slab, hn::Max(x[at], y[at])));
      });
    }
    const size_t end = half - above;
    each([&](size_t slab, size_t at) AGGREX_BODY {
      bounds_.low[slab] = bound[slab];
      bound[slab] = end > 0 ? hn::Max(a[at + end - 1], b[at + end - 1]) : hn::SignBit(D());
    });
    for (const V *x = a + end, *y = b + half - 1; x < b; ++x, --y, kept += kSlabs) {
      each([&](size_t slab, size_t at) AGGREX_BODY {
        bound[slab] = hn::Max(bound[slab], keep(slab, hn::Min(x[at], y[at])));
      });
    }
    for (const V* const run : {a, b}) {
      for (const V* x = run + below; x < run + end; ++x, kept += kSlabs) {
        each([&](size_t slab, size_t at) AGGREX_BODY { keep(slab, x[at]); });
      }
    }
    V inexact = hn::Zero(D());
    each([&](size_t slab, size_t) AGGREX_BODY {
      bounds_.high[slab] = bound[slab];
      const V largest = hn::Max(bound[slab], hn::Neg(bounds_.low[slab]));
      inexact = hn::Max(inexact, hn::Sub(largest, hn::BitCast(D(), least[slab])));
    });
    // A sum fits in 53 bits if its terms' exponents are no farther apart than this.
    constexpr int kFraction = hwy::MantissaBits<T>();
    const int64_t limit = int64_t{52 - kFraction - std::bit_width(count)} << kFraction;
    return hn::AllTrue(
        D(), hn::Lt(inexact, hn::Set(D(), std::min<int64_t>(limit, hwy::HighestValue<Key>()))));
  }

  // Sets the bounds, and the one or two ranks, as a merge of the sorted halves would. Each pair of
  // places that add up to the first rank has one value at or below it, and one above.
  HWY_INLINE void MergeAtRanks(size_t half) {
    const size_t stride = slab_, rank = ranks_.first;
    V* const sorted = tile_.sorted();
    V low[kSlabs], high[kSlabs];
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      const V* const next = sorted + slab * stride + rank + 1;
      low[slab] = hn::SignBit(D());
      high[slab] = rank + 1 < half ? hn::Min(next[0], next[half]) : Keys::Highest();
    }
    const V *a = sorted, *b = sorted + half + rank;
    for (; a <= sorted + rank; ++a, --b) {
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        const V x = a[slab * stride], y = b[slab * stride];
        low[slab] = hn::Max(low[slab], hn::Min(x, y));
        high[slab] = hn::Min(high[slab], hn::Max(x, y));
      }
    }
    const bool pair = ranks_.count == 2;
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      bounds_.low[slab] = low[slab];
      bounds_.high[slab] = pair ? high[slab] : low[slab];
      if constexpr (sizeof(T) == 8) {
        sorted[slab * stride + rank] = low[slab];
        sorted[slab * stride + rank + 1] = high[slab];
      }
    }
  }

  std::span<const View> rows_;
  Ranks ranks_;
  size_t slab_;
  size_t half_ = PaddedRows(rows_.size()) / 2;
  // A few ranks, or all but a few, can be read off two sorted halves without the last merge.
  bool halves_ = ranks_.nearest == 0 && rows_.size() > kFirst;
  bool few_ = halves_ && ranks_.count <= 2 && ranks_.first < half_;
  bool most_ = halves_ && ranks_.count >= half_ && sizeof(T) < 8;
  size_t run_ = few_ || most_ ? half_ : 2 * half_;
  // One or two ranks are the bounds themselves, whose sum cannot overflow unless T is double.
  bool midpoint_ = ranks_.count <= 2 && ranks_.nearest == 0 && sizeof(T) < 8;
  V* kept_;  // The floats that are averaged, rank by rank.
  Keys tile_;
  Keys::Bounds bounds_;  // The keys at the first and the last rank.
};

bool MeanOfRanksImpl(std::span<const View> rows, Ranks ranks, double* out, int64_t* outside,
                     std::byte* workspace) {
  return VisitFloats(rows[0], [&]<typename T>(const T*) HWY_ATTR {
    return Selector<T>(rows, ranks, workspace).Run(out, outside);
  });
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(MeanOfRanksImpl);

size_t OrderWorkspace(size_t rows) {
  return HWY_NAMESPACE::SlabSize(rows) * (HWY_NAMESPACE::kSlabs + HWY_NAMESPACE::kTileRoom) * 64;
}

bool MeanOfRanks(std::span<const View> rows, Ranks ranks, double* out, int64_t* outside,
                 std::byte* workspace) {
  return HWY_DYNAMIC_DISPATCH(MeanOfRanksImpl)(rows, ranks, out, outside, workspace);
}

}  // namespace aggrex::kernels
#endif
