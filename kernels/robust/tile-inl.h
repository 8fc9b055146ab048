// A few coordinates of every row at a time, as keys: fetched, sorted, and compared with bounds.
#if defined(AGGREX_KERNELS_ROBUST_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_ROBUST_TILE_INL_H_
#undef AGGREX_KERNELS_ROBUST_TILE_INL_H_
#else
#define AGGREX_KERNELS_ROBUST_TILE_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "hwy/highway.h"
#include "kernels/robust/load-inl.h"
#include "kernels/robust/lookahead.h"
#include "kernels/robust/network-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// How many vectors of each row are fetched at a time. Each goes to a slab of its own.
inline constexpr size_t kSlabs = 4;

// The vectors of a slab: one for each row, and a spare that always holds padding and keeps slabs in
// different cache sets.
constexpr size_t SlabSize(size_t rows) { return PaddedRows(rows) + 1; }

// The slabs of workspace that a Tile takes.
inline constexpr size_t kTileRoom = 3 * kSlabs + 2;

// Floats are sorted as integer keys, which compare faster, serve both 16-bit types at twice the
// lanes, and put NaNs at the ends, where one look finds them.
template <typename Key>
class Tile {
 public:
  using D = hn::ScalableTag<Key>;
  using V = hn::Vec<D>;
  static constexpr size_t kLanes = sizeof(VD) / sizeof(Key);
  static constexpr size_t kSize = kSlabs * kLanes;

  // The least and the greatest key that count as inside, for each slab.
  struct Bounds {
    V low[kSlabs], high[kSlabs];
  };

  static HWY_INLINE V Highest() { return hn::Set(D(), hwy::HighestValue<Key>()); }

  // From sign-and-magnitude to two's complement, and back.
  static HWY_INLINE V KeyOf(V bits) {
    return hn::IfNegativeThenNegOrUndefIfZero(bits, hn::And(bits, Highest()));
  }
  static HWY_INLINE V BitsOf(V key) {
    return hn::IfNegativeThenElse(key, hn::Sub(hn::SignBit(D()), key), key);
  }

  Tile(std::span<const View> rows, V* workspace)
      : rows_(rows),
        slab_(SlabSize(rows.size())),
        keys_(workspace),
        next_(keys_ + kSlabs * slab_),
        sorted_(next_ + kSlabs * slab_),
        counts_(sorted_ + kSlabs * slab_),
        sources_(reinterpret_cast<uintptr_t*>(counts_ + slab_)),
        ahead_(rows, kLead, Stretch(rows.size())) {
    for (size_t i = rows.size(); i < slab_; ++i) {
      for (size_t slab = 0; slab < kSlabs; ++slab) {
        keys_[i * kSlabs + slab] = next_[i * kSlabs + slab] = sorted_[slab * slab_ + i] = Highest();
      }
    }
    for (size_t i = 0; i < slab_; ++i) counts_[i] = hn::Zero(D());
    for (size_t i = 0; i < rows.size(); ++i) {
      sources_[i] = reinterpret_cast<uintptr_t>(rows[i].data);
    }
  }

  // The first slab after Advance. The others follow, SlabSize apart.
  V* sorted() const { return sorted_; }

  // Fetches the coordinates that are sorted next: `count` from `at` on, and zeros past them.
  HWY_NOINLINE void Fetch(size_t at, size_t count) {
    for (size_t i = 0; i < rows_.size(); ++i) {
      FetchRow(rows_[i].template as<Key>() + at, next_ + i * kSlabs, count);
    }
  }

  // Sorts what was fetched last into ascending runs of `run` vectors. Meanwhile it fetches the next
  // coordinates, so that arithmetic hides the wait. Only the last calls may fetch less than kSize.
  HWY_INLINE void Advance(size_t run, size_t at, size_t count) {
    const size_t n = rows_.size();
    std::swap(keys_, next_);
    ahead_.Aim(at * sizeof(Key) + kLead);
    if (n <= 4) return SortRuns<4>(at, count);
    if (n <= 8) return SortRuns<8>(at, count);
    if (n <= kRun) return SortRuns<kRun>(at, count);
    SortRuns<kFirst>(at, count);
    for (size_t slab = 0; run > kFirst && slab < kSlabs; ++slab) {
      MergeRuns(sorted_ + slab * slab_, n, kFirst, run);
    }
  }

  // Counts each row's keys that lie outside `bounds`, among those that were sorted last.
  HWY_NOINLINE void CountOutside(const Bounds& bounds) {
    // Keys wrap around, so that with `low` moved to the least key, one comparison finds both sides.
    V shift[kSlabs], limit[kSlabs];
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      shift[slab] = hn::Sub(hn::SignBit(D()), bounds.low[slab]);
      limit[slab] = hn::Add(bounds.high[slab], shift[slab]);
    }
    const V* keys = keys_;
    // The rows come in fours, whose last may be padding.
    for (V *counts = counts_, *const end = counts + rows_.size(); counts < end; counts += 4) {
      HWY_UNROLL(4)
      for (size_t i = 0; i < 4; ++i, keys += kSlabs) {
        V count = counts[i];
        HWY_UNROLL(4)
        for (size_t slab = 0; slab < kSlabs; ++slab) {
          const auto beyond = hn::Gt(hn::Add(keys[slab], shift[slab]), limit[slab]);
          count = hn::Sub(count, hn::VecFromMask(D(), beyond));
        }
        counts[i] = count;
      }
    }
  }

  // Adds each row's count to `outside`, and starts again. A count must fit in a Key.
  void MoveCountsTo(int64_t* outside) {
    for (size_t i = 0; i < rows_.size(); ++i) {
      outside[i] += hn::ReduceSum(D(), counts_[i]);
      counts_[i] = hn::Zero(D());
    }
  }

 private:
  // How far past the tile, in bytes, the stretches start that are prefetched.
  static constexpr size_t kLead = 2 * kSize * sizeof(Key);

  // All rows' stretches should fit in the L2 cache. The processor helps up to the end of a page.
  static size_t Stretch(size_t rows) {
    return std::clamp<size_t>(std::bit_floor(131072 / rows), Lookahead::kShortestStretch, 4096);
  }

  static HWY_INLINE void FetchRow(const Key* from, V* to, size_t count = kSize) {
    HWY_UNROLL(4)
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      const size_t at = std::min(slab * kLanes, count);
      to[slab] = KeyOf(LoadAs(D(), from + at, count - at));
    }
  }

  // A few rows are fetched with each run. All at once would contend for the same cache sets.
  template <size_t kLength>
  HWY_NOINLINE void SortRuns(size_t at, size_t count) {
    constexpr size_t kFew = kLength / kSlabs, kLine = Lookahead::kLine / sizeof(Key);
    // Prefetches keep pace with the bytes that are sorted.
    constexpr size_t kLines = std::max(kFew * kSize / kLine, Lookahead::kRows);
    constexpr size_t kStep = std::min(kLines, Lookahead::kLongestStep);
    const size_t n = rows_.size(), stride = slab_, offset = at * sizeof(Key);
    // To keep branches out of the loop, rows that are missing or too short read a row of padding.
    const uintptr_t padding = reinterpret_cast<uintptr_t>(keys_ + (stride - 1) * kSlabs) - offset;
    std::fill(sources_ + (count == kSize ? n : 0), sources_ + hwy::RoundUpTo(n, kLength), padding);

    const uintptr_t* sources = sources_;
    const auto from = [&](size_t row) AGGREX_BODY {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the padding's source points at nothing.
      return reinterpret_cast<const Key*>(sources[row] + offset);
    };
    Lookahead::Cursor ahead = ahead_.cursor;
    const auto prefetch = [&](size_t line) AGGREX_BODY {
      const size_t key = line * kLine;
      KeepInPlace();
      if (key < kFew * kSize) __builtin_prefetch(from(key / kSize) + key % kSize);
      ahead.Fetch(line % kStep);
      if (line % kStep == kStep - 1) ahead.Step(kStep);
    };
    V *sorted = sorted_, *next = next_;
    for (const V *keys = keys_, *const end = keys + n * kSlabs; keys < end;) {
      HWY_UNROLL(1)
      for (size_t slab = 0; slab < kSlabs; ++slab, ++keys, sorted += stride, sources += kFew) {
        const auto key = [=](size_t row) AGGREX_BODY { return keys[row * kSlabs]; };
        SortRun<kLength, kLines>(key, sorted, prefetch);
        HWY_UNROLL(8)
        for (size_t row = 0; row < kFew; ++row, next += kSlabs) FetchRow(from(row), next);
      }
      keys += (kLength - 1) * kSlabs;
      sorted -= kSlabs * stride - kLength;
    }
    ahead_.cursor = ahead;
    if (count > 0 && count < kSize) Fetch(at, count);
  }

  std::span<const View> rows_;
  size_t slab_;
  V* keys_;             // Row by row.
  V* next_;             // Likewise.
  V* sorted_;           // Slab by slab.
  V* counts_;           // A vector for each row.
  uintptr_t* sources_;  // The address of each row.
  Lookahead ahead_;
};

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
