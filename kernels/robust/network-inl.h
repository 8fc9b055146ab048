// Sorts an array of vectors lane by lane: Batcher's odd-even network within runs of 16, then his
// bitonic merges, four levels to each trip through the registers.
#if defined(AGGREX_KERNELS_ROBUST_NETWORK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_KERNELS_ROBUST_NETWORK_INL_H_
#undef AGGREX_KERNELS_ROBUST_NETWORK_INL_H_
#else
#define AGGREX_KERNELS_ROBUST_NETWORK_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <utility>

#include "hwy/highway.h"
#include "kernels/robust/lookahead.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

inline constexpr size_t kRun = 16;

// Comparators over at most 32 registers. Each leaves the lower value at its first index.
struct Network {
  std::array<std::pair<size_t, size_t>, 191> pairs;
  size_t size = 0;
};

constexpr Network OddEvenSort(size_t n) {
  Network network;
  for (size_t run = 1; run < n; run *= 2) {
    for (size_t gap = run; gap > 0; gap /= 2) {
      for (size_t i = gap % run; i + gap < n; ++i) {
        const bool leads = (i - gap % run) / gap % 2 == 0;
        if (leads && i / (2 * run) == (i + gap) / (2 * run)) {
          network.pairs[network.size++] = {i, i + gap};
        }
      }
    }
  }
  return network;
}

// Sorts a bitonic sequence or, if `mirrored`, two ascending halves.
constexpr Network BitonicMerge(size_t n, bool mirrored) {
  Network network;
  for (size_t gap = n / 2; gap > 0; gap /= 2) {
    for (size_t i = 0; i < n; ++i) {
      if (i & gap) continue;
      network.pairs[network.size++] = {i, mirrored && gap == n / 2 ? n - 1 - i : i + gap};
    }
  }
  return network;
}

template <class V>
HWY_INLINE void Order(V& low, V& high) {
  const V least = hn::Min(low, high);
  high = hn::Max(low, high);
  low = least;
}

template <Network kNetwork, size_t kFetches, class V, size_t... kStep>
HWY_INLINE void Compare(V* v, Lookahead& ahead, std::index_sequence<kStep...>) {
  ((kStep * kFetches % kNetwork.size < kFetches ? ahead.Fetch() : void(),
    Order(v[kNetwork.pairs[kStep].first], v[kNetwork.pairs[kStep].second])),
   ...);
}

// Runs a network over the vectors in[0], in[stride]..., the upper half of them `shift` further on,
// with kFetches prefetches spread among its comparators.
template <size_t kSize, Network kNetwork, size_t kFetches, class V>
HWY_INLINE void Apply(const V* in, V* out, Lookahead& ahead, size_t stride = 1,
                      ptrdiff_t shift = 0) {
  V v[kSize];
  HWY_UNROLL(32)
  for (size_t i = 0; i < kSize; ++i) v[i] = in[i * stride + (i < kSize / 2 ? 0 : shift)];
  Compare<kNetwork, kFetches>(v, ahead, std::make_index_sequence<kNetwork.size>());
  HWY_UNROLL(32)
  for (size_t i = 0; i < kSize; ++i) out[i * stride + (i < kSize / 2 ? 0 : shift)] = v[i];
}

// The first levels of a merge of two ascending halves, which leave bitonic parts of `part` vectors.
template <size_t kParts, class V>
HWY_INLINE void Split(V* v, ptrdiff_t part, Lookahead& ahead) {
  HWY_UNROLL(4)
  for (ptrdiff_t i = 0; i < part; ++i) {
    Apply<kParts, BitonicMerge(kParts, true), 0>(v + i, v + i, ahead, part, part - 1 - 2 * i);
  }
}

template <class V>
HWY_INLINE void Split(V* v, size_t size, size_t part, Lookahead& ahead) {
  if (size == 2 * part) return Split<2>(v, part, ahead);
  if (size == 4 * part) return Split<4>(v, part, ahead);
  if (size == 8 * part) return Split<8>(v, part, ahead);
  Split<16>(v, part, ahead);
}

// Splits a merge of more than kRun * kRun vectors down to parts of kRun.
template <class V>
HWY_NOINLINE void SplitLong(V* v, size_t size, size_t used, Lookahead ahead) {
  size_t part = kRun;
  while (part * kRun < size) part *= kRun;
  Split(v, size, part, ahead);
  for (; part > kRun; part /= kRun) {
    const size_t stride = part / kRun;
    for (size_t start = 0; start < used; start += part) {
      for (size_t i = start; i < start + stride; ++i) {
        Apply<kRun, BitonicMerge(kRun, false), 0>(v + i, v + i, ahead, stride);
      }
    }
  }
}

// Merges the ascending halves of v[0, size), where all from v[used] on is padding.
template <class V>
HWY_INLINE void Merge(V* v, size_t size, size_t used, Lookahead& ahead) {
  if (size <= kRun * kRun) {
    Split(v, size, kRun, ahead);  // A constant stride leaves no address to compute.
  } else {
    SplitLong(v, size, used, ahead);
  }
  for (size_t i = 0; i < used; i += kRun) {
    Apply<kRun, BitonicMerge(kRun, false), 1>(v + i, v + i, ahead);
  }
}

constexpr size_t PaddedRows(size_t n) { return std::bit_ceil(std::max<size_t>(n, 4)); }

// So many vectors are sorted by one network.
inline constexpr size_t kFirst = HWY_REGISTERS >= 32 ? 32 : kRun;

// Sorts in[0, n) into `out`, in ascending runs of `longest`, which is a power of two from kFirst
// on. From n up to PaddedRows(n), both hold the largest value.
template <class V>
HWY_INLINE void SortLanes(const V* in, V* out, size_t n, size_t longest, Lookahead& ahead) {
  // Prefetches keep pace with the bytes that are sorted. Any faster, and they come in bursts.
  constexpr auto kPace = [](size_t vectors) {
    return std::max<size_t>(vectors * sizeof(V) / Lookahead::kStep, 1);
  };
  if (n <= 4) return Apply<4, OddEvenSort(4), kPace(4)>(in, out, ahead);
  if (n <= 8) return Apply<8, OddEvenSort(8), kPace(8)>(in, out, ahead);
  if (n <= kRun) return Apply<kRun, OddEvenSort(kRun), kPace(kRun)>(in, out, ahead);
  // With runs of 16 there is always a later step, which takes half of the prefetches.
  for (size_t i = 0; i < n; i += kFirst) {
    Apply<kFirst, OddEvenSort(kFirst), kPace(kFirst == kRun ? kRun / 2 : kFirst)>(in + i, out + i,
                                                                                  ahead);
  }
  for (size_t sorted = kFirst; sorted < std::min(n, longest); sorted *= 2) {
    for (size_t i = 0; i + sorted < n; i += 2 * sorted) {
      Merge(out + i, 2 * sorted, std::min(2 * sorted, n - i), ahead);
    }
  }
}

// What a merge of the ascending runs a[0, size) and b[0, size) would leave at `rank`.
template <class V>
HWY_INLINE V AtRank(const V* a, const V* b, size_t size, size_t rank, Lookahead& ahead) {
  ahead.Fetch();
  const size_t first = rank < size ? 0 : rank - size + 1;
  V found = rank < size ? hn::Min(a[0], b[rank]) : hn::Max(a[first - 1], b[first - 1]);
  HWY_UNROLL(4)
  for (size_t i = first; i <= rank - first; ++i) found = hn::Max(found, hn::Min(a[i], b[rank - i]));
  return found;
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
