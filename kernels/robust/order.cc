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
constexpr size_t kAheadBytes = 65536;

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
      VD sums[kParts];
      HWY_UNROLL(8)
      for (size_t part = 0; part < kParts; ++part) sums[part] = value(0, part);
      for (size_t i = 1; i < count; ++i) {
        HWY_UNROLL(8)
        for (size_t part = 0; part < kParts; ++part) sums[part] += value(i, part);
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
        counts_(sorted_ + kSlabs * slab_) {}

  bool Run(Key infinity, double* out, int64_t* outside) {
    const size_t n = rows_.size(), size = rows_[0].size;
    for (size_t slab = 0; slab < 2 * kSlabs; ++slab) {
      for (size_t i = n; i < slab_; ++i) {
        tile_[slab * slab_ + i] = hn::Set(D(), hwy::HighestValue<Key>());
      }
    }
    // Within a stretch, a row's count cannot overflow 16 bits.
    constexpr size_t kStretch = 16384;
    const size_t reach =
        std::clamp<size_t>(std::bit_floor(kAheadBytes / n), Lookahead::kStep, 4096);
    Lookahead ahead;
    V largest = hn::Zero(D());
    for (size_t start = 0; start < size; start += kStretch) {
      for (size_t i = 0; i < n; ++i) counts_[i] = hn::Zero(D());
      for (size_t at = start; at < std::min(size, start + kStretch); at += kTile) {
        const size_t count = std::min(kTile, size - at);
        double ragged[kTile];
        if (const size_t offset = at * sizeof(Key); (offset & (reach - 1)) == 0) {
          ahead = Lookahead(rows_, offset + reach, reach);
        }
        Fetch(at, count);
        largest = hn::Max(largest, Select(count == kTile ? out + at : ragged, outside, ahead));
        if (count < kTile) std::copy_n(ragged, count, out + at);
      }
      for (size_t i = 0; outside && i < n; ++i) outside[i] += hn::ReduceSum(D(), counts_[i]);
    }
    return hn::ReduceMax(D(), largest) < infinity;
  }

 private:
  // Between sign-and-magnitude and two's complement, either way.
  static HWY_INLINE V Recode(V bits) {
    return hn::IfNegativeThenElse(bits, hn::Sub(hn::Set(D(), hwy::LowestValue<Key>()), bits), bits);
  }

  // Fills the tile with keys, and with zeros past `count` coordinates.
  HWY_INLINE void Fetch(size_t at, size_t count) {
    V* to = tile_;
    const size_t stride = slab_;
    for (const View& row : rows_) {
      Padded<Key, kTile> padded;
      const Key* from = padded.Read(row.as<Key>() + at, count);
      HWY_UNROLL(8)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        to[slab * stride] = Recode(hn::LoadU(D(), from + slab * kLanes));
      }
      ++to;
    }
  }

  // Sorts and averages the tile, and returns its largest magnitudes.
  HWY_INLINE V Select(double* out, bool count_outside, Lookahead& ahead) {
    const size_t n = rows_.size(), stride = slab_;
    const Ranks ranks = ranks_;
    const size_t last = ranks.first + ranks.count - 1;
    // A median can be read off two sorted halves, without the last merge.
    const bool halves = n > kFirst && ranks.count <= 2 && ranks.nearest == 0;
    const size_t run = PaddedRows(n) / (halves ? 2 : 1);
    V largest = hn::Zero(D()), low[kSlabs], high[kSlabs];
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      V* const sorted = sorted_ + slab * stride;
      SortLanes(tile_ + slab * stride, sorted, n, run, ahead);
      largest = hn::Max(largest, hn::Max(sorted[n - 1], hn::Neg(sorted[0])));
      if (halves) {
        largest = hn::Max(largest, hn::Max(sorted[run - 1], hn::Neg(sorted[run])));
        low[slab] = AtRank(sorted, sorted + run, run, ranks.first, ahead);
        sorted[last] =
            ranks.count == 1 ? low[slab] : AtRank(sorted, sorted + run, run, last, ahead);
        sorted[ranks.first] = low[slab];
      }
      low[slab] = sorted[ranks.first];
      high[slab] = sorted[last];
    }
    for (size_t i = ranks.nearest ? 0 : ranks.first; i < (ranks.nearest ? n : last + 1); ++i) {
      V* const rank = sorted_ + i;
      HWY_UNROLL(8)
      for (size_t slab = 0; slab < kSlabs; ++slab)
        rank[slab * stride] = Recode(rank[slab * stride]);
    }
    if constexpr (sizeof(Key) > 2) {
      AverageAs<hwy::MakeFloat<Key>>(out);
    } else if (rows_[0].dtype == DType::kF16) {
      AverageAs<hwy::float16_t>(out);
    } else {
      AverageAs<hwy::bfloat16_t>(out);
    }
    if (count_outside) CountOutside(low, high);
    return largest;
  }

  template <typename T>
  HWY_INLINE void AverageAs(double* out) const {
    for (size_t slab = 0; slab < kSlabs; slab += kAbreast<T>) {
      Average(reinterpret_cast<const T*>(sorted_ + slab * slab_), slab_, rows_.size(), ranks_,
              out + slab * kLanes);
    }
  }

  // Keys wrap around, so that with `low` moved to the least key, one comparison finds both sides.
  HWY_INLINE void CountOutside(const V* low, const V* high) {
    const size_t n = rows_.size(), stride = slab_;
    const V* const tile = tile_;
    V* const counts = counts_;
    V shift[kSlabs], limit[kSlabs];
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      shift[slab] = hn::Sub(hn::SignBit(D()), low[slab]);
      limit[slab] = hn::Add(high[slab], shift[slab]);
    }
    for (size_t i = 0; i < n; ++i) {
      V count = counts[i];
      HWY_UNROLL(4)
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        const auto beyond = hn::Gt(hn::Add(tile[slab * stride + i], shift[slab]), limit[slab]);
        count = hn::Sub(count, hn::VecFromMask(D(), beyond));
      }
      counts[i] = count;
    }
  }

  std::span<const View> rows_;
  Ranks ranks_;
  size_t slab_;
  V* tile_;    // kSlabs slabs of keys.
  V* sorted_;  // As many.
  V* counts_;  // A vector for each row.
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
  return HWY_NAMESPACE::SlabSize(rows) * (2 * HWY_NAMESPACE::kSlabs + 1) * 64;
}

bool MeanOfRanks(std::span<const View> rows, Ranks ranks, double* out, int64_t* outside,
                 std::byte* workspace) {
  return HWY_DYNAMIC_DISPATCH(MeanOfRanksImpl)(rows, ranks, out, outside, workspace);
}

}  // namespace aggrex::kernels
#endif
