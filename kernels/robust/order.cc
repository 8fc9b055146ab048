#include "kernels/robust/order.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/robust/order.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "hwy/highway.h"
#include "kernels/robust/load-inl.h"
#include "kernels/robust/network-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// How many vectors of each row are fetched at a time. Each goes to a slab of its own.
constexpr size_t kSlabs = 4;
// How much of all rows together is prefetched at a time.
constexpr size_t kAheadBytes = 131072;
// The processor helps to fetch a row, up to the end of a page.
constexpr size_t kPage = 4096;

// The vectors of a slab: one for each row, and a spare that keeps slabs in different cache sets.
constexpr size_t SlabSize(size_t rows) { return PaddedRows(rows) + 1; }

// So many slabs are averaged side by side, since each addition waits for the one before.
template <typename T>
constexpr size_t kAbreast = sizeof(T) == 8 ? 1 : sizeof(T);

// Averages the ranks of kAbreast slabs, each with `n` sorted rows, which lie `stride` vectors
// apart.
template <typename T>
HWY_INLINE void Average(const T* sorted, size_t stride, size_t n, Ranks ranks, double* out) {
  constexpr size_t kLanes = sizeof(VD) / sizeof(T), kSlabParts = kLanes / hn::MaxLanes(DD());
  constexpr size_t kParts = kAbreast<T> * kSlabParts;
  const DD d;
  const auto at = [&](size_t rank, size_t part) AGGREX_BODY {
    return LoadAs(d, sorted + (part / kSlabParts * stride + rank) * kLanes +
                         part % kSlabParts * hn::Lanes(d));
  };
  // Writes the mean of `count` values that lie between the ranks `low` and `high`.
  const auto mean = [&](size_t count, size_t low, size_t high, auto value) AGGREX_BODY {
    const VD divisor = hn::Set(d, static_cast<int64_t>(count));
    if constexpr (kParts > 1) {
      // Conversions keep the adders busy, so the multipliers add. The compiler must not see that.
      const volatile double opaque = 1;
      const VD one = hn::Set(d, opaque);
      VD sums[kParts];
      HWY_UNROLL(8)
      for (size_t part = 0; part < kParts; ++part) sums[part] = value(0, part);
      for (size_t i = 1; i < count; ++i) {
        HWY_UNROLL(8)
        for (size_t part = 0; part < kParts; ++part)
          sums[part] = hn::MulAdd(value(i, part), one, sums[part]);
      }
      HWY_UNROLL(8)
      for (size_t part = 0; part < kParts; ++part) {
        const VD sum = sums[part];
        const VD result = count > 2 ? sum / divisor : sum * hn::Set(d, count == 2 ? 0.5 : 1);
        hn::StoreU(result, d, out + part * hn::Lanes(d));
      }
    } else {
      // Huge values shrink so that their sum fits, and the clamp keeps equal values exact.
      const auto huge = hn::Max(hn::Abs(at(low, 0)), hn::Abs(at(high, 0))) > hn::Set(d, 0x1p990);
      const VD scale = hn::IfThenElse(huge, hn::Set(d, 0x1p-32), hn::Set(d, 1));
      VD sum = hn::Zero(d);
      for (size_t i = 0; i < count; ++i) sum += value(i, 0) * scale;
      hn::StoreU(hn::Clamp(sum / (divisor * scale), at(low, 0), at(high, 0)), d, out);
    }
  };
  mean(ranks.count, ranks.first, ranks.first + ranks.count - 1,
       [&](size_t i, size_t part) AGGREX_BODY { return at(ranks.first + i, part); });
  if (ranks.nearest == 0) return;
  // The nearest values are consecutive, so they hold one rank of each residue: its nearest.
  mean(ranks.nearest, 0, n - 1, [&](size_t residue, size_t part) AGGREX_BODY {
    const VD centre = hn::LoadU(d, out + part * hn::Lanes(d));
    VD best = at(residue, part);
    for (size_t rank = residue + ranks.nearest; rank < n; rank += ranks.nearest) {
      const VD next = at(rank, part);
      best = hn::IfThenElse(next - centre < centre - best, next, best);
    }
    return best;
  });
}

// Floats are sorted as integer keys, which compare faster, serve both 16-bit types at twice the
// lanes, and put NaNs at the ends, where one look finds them.
template <typename Key>
class Selector {
  using D = hn::ScalableTag<Key>;
  using V = hn::Vec<D>;
  static constexpr size_t kLanes = sizeof(VD) / sizeof(Key);
  static constexpr size_t kTile = kSlabs * kLanes;

 public:
  Selector(std::span<const View> rows, Ranks ranks, std::byte* workspace)
      : rows_(rows),
        ranks_(ranks),
        slab_(SlabSize(rows.size())),
        tile_(reinterpret_cast<V*>(workspace)),
        sorted_(tile_ + kSlabs * slab_),
        kept_(sorted_ + kSlabs * slab_),
        counts_(kept_ + kSlabs * slab_) {}

  bool Run(Key infinity, double* out, int64_t* outside) {
    const size_t n = rows_.size(), size = rows_[0].size;
    for (size_t slab = 0; slab < 2 * kSlabs; ++slab) {
      for (size_t i = n; i < slab_; ++i) tile_[slab * slab_ + i] = Highest();
    }
    // Within a stretch, a row's count cannot overflow 16 bits.
    constexpr size_t kStretch = 16384;
    const size_t reach =
        std::clamp<size_t>(std::bit_floor(kAheadBytes / n), Lookahead::kStep, kPage);
    size_t next = 0;  // The offset of the bytes that are being prefetched.
    V largest = hn::Zero(D());
    for (size_t start = 0; start < size; start += kStretch) {
      for (size_t i = 0; i < slab_; ++i) counts_[i] = hn::Zero(D());
      for (size_t at = start; at < std::min(size, start + kStretch); at += kTile) {
        const size_t count = std::min(kTile, size - at), offset = at * sizeof(Key);
        double ragged[kTile];
        if (offset >= next) {
          // Rows that start within a stretch go on where the call for the block before left off.
          const size_t gone = (reinterpret_cast<uintptr_t>(rows_[0].data) + offset) % reach;
          next = offset - gone + reach;
          ahead_ = Lookahead(rows_.subspan(n / Lookahead::kRows * gone / reach * Lookahead::kRows),
                             next, reach);
        }
        Fetch(at, count);
        largest = hn::Max(largest, Select(count == kTile ? out + at : ragged, outside));
        if (count < kTile) std::copy_n(ragged, count, out + at);
      }
      for (size_t i = 0; outside && i < n; ++i) outside[i] += hn::ReduceSum(D(), counts_[i]);
    }
    return hn::ReduceMax(D(), largest) < infinity;
  }

 private:
  static HWY_INLINE V Highest() { return hn::Set(D(), hwy::HighestValue<Key>()); }

  // From sign-and-magnitude to two's complement, and back.
  static HWY_INLINE V KeyOf(V bits) {
    return hn::IfNegativeThenNegOrUndefIfZero(bits, hn::And(bits, Highest()));
  }
  static HWY_INLINE V BitsOf(V key) {
    return hn::IfNegativeThenElse(key, hn::Sub(hn::SignBit(D()), key), key);
  }

  // Fills the tile with keys, and with zeros past `count` coordinates.
  HWY_NOINLINE void Fetch(size_t at, size_t count) {
    V* to = tile_;
    const size_t stride = slab_;
    const auto fetch = [&](const Key* from) AGGREX_BODY {
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        to[slab * stride] = KeyOf(hn::LoadU(D(), from + slab * kLanes));
      }
      ++to;
    };
    if (count == kTile) {
      for (const View& row : rows_) {
        const Key* const from = row.as<Key>() + at;
        fetch(from);
        // Once more for the next tile, which the lookahead may not have brought yet.
        HWY_UNROLL(4)
        for (size_t i = kTile; i < 2 * kTile; i += Lookahead::kLine / sizeof(Key)) {
          __builtin_prefetch(from + i, 0, 2);
        }
      }
      return;
    }
    Padded<Key, kTile> padded;
    for (const View& row : rows_) fetch(padded.Read(row.as<Key>() + at, count));
  }

  // Only the first step prefetches, so that the queue of cache misses is empty for the next Fetch.
  template <size_t kSize>
  HWY_NOINLINE void SortRuns(size_t run) {
    const size_t n = rows_.size(), stride = slab_;
    Lookahead ahead = ahead_;
    for (V *slab = tile_, *const end = sorted_; slab != end; slab += stride) {
      for (V* keys = slab; keys < slab + n; keys += kSize) {
        SortRun<kSize>(keys, keys + kSlabs * stride, ahead);
      }
      if (run > kSize) MergeRuns(slab + kSlabs * stride, n, kSize, run);
    }
    ahead_ = ahead;
  }

  // Sorts each slab of the tile into ascending runs of `run` vectors.
  HWY_INLINE void Sort(size_t run) {
    if (rows_.size() <= 4) return SortRuns<4>(run);
    if (rows_.size() <= 8) return SortRuns<8>(run);
    if (rows_.size() <= kRun) return SortRuns<kRun>(run);
    SortRuns<kFirst>(run);
  }

  // Sorts and averages the tile. Returns its largest magnitudes.
  HWY_INLINE V Select(double* out, bool count_outside) {
    const size_t n = rows_.size(), stride = slab_, half = PaddedRows(n) / 2;
    const Ranks ranks = ranks_;
    // A few ranks, or all but a few, can be read off two sorted halves without the last merge.
    const bool halves = n > kFirst && ranks.nearest == 0;
    const bool few = halves && ranks.count <= 2 && ranks.first < half;
    const bool most = halves && ranks.count >= half && sizeof(Key) < 8;
    const size_t run = few || most ? half : 2 * half;
    Sort(run);
    V largest = hn::Zero(D());
    for (size_t first = 0; first < n; first += run) {
      const V *bottom = sorted_ + first, *top = sorted_ + std::min(n, first + run) - 1;
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        largest = hn::Max(largest, hn::Max(top[slab * stride], hn::Neg(bottom[slab * stride])));
      }
    }
    if (few) MergeAtRanks(half);
    if (!most || !Trim(half)) {
      for (size_t slab = 0; most && slab < kSlabs; ++slab) {
        MergeRuns(sorted_ + slab * stride, n, half, 2 * half);
      }
      Keep();
    }
    if (count_outside) CountOutside();
    if constexpr (sizeof(Key) > 2) {
      AverageAs<hwy::MakeFloat<Key>>(out);
    } else if (rows_[0].dtype == DType::kF16) {
      AverageAs<hwy::float16_t>(out);
    } else {
      AverageAs<hwy::bfloat16_t>(out);
    }
    return largest;
  }

  // Takes the ranks that the average needs from the sorted slabs.
  HWY_INLINE void Keep() {
    const Ranks ranks = ranks_;
    const size_t first = ranks.nearest ? 0 : ranks.first;
    const size_t end = ranks.nearest ? rows_.size() : first + ranks.count;
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      const V* const keys = sorted_ + slab * slab_;
      V* const kept = kept_ + slab * slab_;
      low_[slab] = keys[ranks.first];
      high_[slab] = keys[ranks.first + ranks.count - 1];
      HWY_UNROLL(2)
      for (size_t i = first; i < end; ++i) kept[i] = BitsOf(keys[i]);
    }
  }

  // The same from sorted halves, but in no order. Pairs of places that add up to one less than a
  // rank have one value on each side of it. Returns false unless the sums are exact in any order.
  HWY_NOINLINE bool Trim(size_t half) {
    const hn::RebindToUnsigned<D> words;
    const size_t stride = slab_, below = ranks_.first, count = ranks_.count;
    const size_t above = 2 * half - below - count;
    V inexact = hn::Zero(D());
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      const V *const a = sorted_ + slab * stride, *const b = a + half;
      V* kept = kept_ + slab * stride + below;
      auto least = hn::BitCast(words, Highest());
      const auto keep = [&](V key) AGGREX_BODY {
        // Zeros wrap around.
        least = hn::Min(least, hn::Sub(hn::BitCast(words, hn::Abs(key)), hn::Set(words, 1)));
        *kept++ = BitsOf(key);
        return key;
      };
      V low = below < half ? hn::Min(a[below], b[below]) : Highest();
      V high = above < half ? hn::Max(a[half - above - 1], b[half - above - 1]) : hn::SignBit(D());
      HWY_UNROLL(2)
      for (size_t i = 0; i < below; ++i) low = hn::Min(low, keep(hn::Max(a[i], b[below - 1 - i])));
      for (size_t i = below; i < half - above; ++i) {
        keep(a[i]);
        keep(b[i]);
      }
      HWY_UNROLL(2)
      for (size_t i = half - above; i < half; ++i) {
        high = hn::Max(high, keep(hn::Min(a[i], b[2 * half - above - 1 - i])));
      }
      low_[slab] = low;
      high_[slab] = high;
      const V spread = hn::Sub(hn::Max(high, hn::Neg(low)), hn::BitCast(D(), least));
      inexact = hn::Max(inexact, spread);
    }
    // A sum fits in 53 bits if its terms' exponents are no farther apart than this.
    const int fraction = sizeof(Key) == 4 ? 23 : rows_[0].dtype == DType::kF16 ? 10 : 7;
    const int64_t limit = int64_t{52 - fraction - std::bit_width(count)} << fraction;
    return hn::AllTrue(
        D(), hn::Lt(inexact, hn::Set(D(), std::min<int64_t>(limit, hwy::HighestValue<Key>()))));
  }

  // Writes at the one or two ranks what a merge of the sorted halves would. Each pair of places
  // that add up to the first rank has one value at or below it, and one above.
  HWY_NOINLINE void MergeAtRanks(size_t half) {
    const size_t stride = slab_, rank = ranks_.first;
    V* const sorted = sorted_;
    V low[kSlabs], high[kSlabs];
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      const V* const next = sorted + slab * stride + rank + 1;
      low[slab] = hn::SignBit(D());
      high[slab] = rank + 1 < half ? hn::Min(next[0], next[half]) : Highest();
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
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      sorted[slab * stride + rank] = low[slab];
      sorted[slab * stride + rank + 1] = high[slab];
    }
  }

  template <typename T>
  HWY_INLINE void AverageAs(double* out) const {
    for (size_t slab = 0; slab < kSlabs; slab += kAbreast<T>) {
      Average(reinterpret_cast<const T*>(kept_ + slab * slab_), slab_, rows_.size(), ranks_,
              out + slab * kLanes);
    }
  }

  // Keys wrap around, so that with `low` moved to the least key, one comparison finds both sides.
  HWY_NOINLINE void CountOutside() {
    const size_t n = rows_.size(), stride = slab_;
    V shift[kSlabs], limit[kSlabs];
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      shift[slab] = hn::Sub(hn::SignBit(D()), low_[slab]);
      limit[slab] = hn::Add(high_[slab], shift[slab]);
    }
    const V* keys = tile_;
    // The rows come in fours, whose last may be padding.
    for (V *counts = counts_, *const end = counts + n; counts < end; counts += 4, keys += 4) {
      HWY_UNROLL(4)
      for (size_t i = 0; i < 4; ++i) {
        V count = counts[i];
        HWY_UNROLL(4)
        for (size_t slab = 0; slab < kSlabs; ++slab) {
          const auto beyond = hn::Gt(hn::Add(keys[slab * stride + i], shift[slab]), limit[slab]);
          count = hn::Sub(count, hn::VecFromMask(D(), beyond));
        }
        counts[i] = count;
      }
    }
  }

  std::span<const View> rows_;
  Ranks ranks_;
  size_t slab_;
  V* tile_;                       // kSlabs slabs of keys.
  V* sorted_;                     // As many.
  V* kept_;                       // As many, of the floats that are averaged.
  V* counts_;                     // A vector for each row.
  V low_[kSlabs], high_[kSlabs];  // The keys at the first and the last rank.
  Lookahead ahead_;
};

bool MeanOfRanksImpl(std::span<const View> rows, Ranks ranks, double* out, int64_t* outside,
                     std::byte* workspace) {
  const DType dtype = rows[0].dtype;
  if (dtype == DType::kF64) {
    return Selector<int64_t>(rows, ranks, workspace).Run(hwy::ExponentMask<double>(), out, outside);
  }
  if (dtype == DType::kF32) {
    return Selector<int32_t>(rows, ranks, workspace).Run(hwy::ExponentMask<float>(), out, outside);
  }
  const int16_t infinity = dtype == DType::kF16 ? hwy::ExponentMask<hwy::float16_t>()
                                                : hwy::ExponentMask<hwy::bfloat16_t>();
  return Selector<int16_t>(rows, ranks, workspace).Run(infinity, out, outside);
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(MeanOfRanksImpl);

size_t OrderWorkspace(size_t rows) {
  return HWY_NAMESPACE::SlabSize(rows) * (3 * HWY_NAMESPACE::kSlabs + 1) * 64;
}

bool MeanOfRanks(std::span<const View> rows, Ranks ranks, double* out, int64_t* outside,
                 std::byte* workspace) {
  return HWY_DYNAMIC_DISPATCH(MeanOfRanksImpl)(rows, ranks, out, outside, workspace);
}

}  // namespace aggrex::kernels
#endif
