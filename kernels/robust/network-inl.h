// Sorts an array of vectors lane by lane: a fixed network within short runs, then Batcher's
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
#include <functional>
#include <utility>

#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

inline constexpr size_t kRun = 16;

// Comparators over at most 32 registers. Each leaves the lower value at its first index.
struct Network {
  // Whether a step from `begin` up to `end` compares `index`.
  constexpr bool Uses(size_t index, size_t begin, size_t end) const {
    return std::any_of(pairs.begin() + begin, pairs.begin() + end,
                       [&](auto pair) { return pair.first == index || pair.second == index; });
  }

  constexpr void Add(size_t low, size_t high) { pairs[size++] = {low, high}; }

  std::array<std::pair<size_t, size_t>, 191> pairs;
  size_t size = 0;
};

// Batcher's network. Each merge comes as soon as its two runs are sorted, so that few registers are
// live.
constexpr Network OddEvenSort(size_t n) {
  Network network;
  for (size_t end = 2; end <= n; end += 2) {
    for (size_t run = 1; end % (2 * run) == 0; run *= 2) {
      const size_t start = end - 2 * run;
      for (size_t gap = run; gap > 0; gap /= 2) {
        for (size_t i = gap % run; i + gap < 2 * run; ++i) {
          if ((i - gap % run) / gap % 2 == 0) {
            network.Add(start + i, start + i + gap);
          }
        }
      }
    }
  }
  return network;
}

// Green's network for 16, which has three comparators fewer than Batcher's.
constexpr Network GreenSort() {
  Network network;
  // It starts along the edges of a hypercube: those of one half, of the other, and between them.
  for (size_t half : {0, 8}) {
    for (size_t gap : {1, 2, 4}) {
      for (size_t i = half; i < half + 8; ++i) {
        if (!(i & gap)) network.Add(i, i + gap);
      }
    }
  }
  for (size_t i : {0, 7, 1, 2, 4, 3, 5, 6}) network.Add(i, i + 8);
  constexpr std::pair<size_t, size_t> kRest[] = {
      {1, 2},  {13, 14}, {4, 8},   {7, 11}, {5, 10},  {6, 9},  {3, 12}, {1, 4}, {11, 14}, {2, 8},
      {7, 13}, {5, 6},   {9, 10},  {2, 4},  {11, 13}, {3, 8},  {7, 12}, {6, 8}, {10, 12}, {3, 5},
      {7, 9},  {3, 4},   {11, 12}, {5, 6},  {7, 8},   {9, 10}, {6, 7},  {8, 9}};
  for (const auto& [low, high] : kRest) network.Add(low, high);
  return network;
}

// Sorts a bitonic sequence or, if `mirrored`, two ascending halves.
constexpr Network BitonicMerge(size_t n, bool mirrored) {
  Network network;
  for (size_t gap = n / 2; gap > 0; gap /= 2) {
    for (size_t i = 0; i < n; ++i) {
      if (i & gap) continue;
      network.Add(i, mirrored && gap == n / 2 ? n - 1 - i : i + gap);
    }
  }
  return network;
}

// A vector is loaded for its first comparator, and stored after its last.
template <Network kNetwork, size_t kStep, class V, class Load, class Store>
HWY_INLINE void Compare(V* v, Load load, Store store) {
  constexpr size_t kLow = kNetwork.pairs[kStep].first, kHigh = kNetwork.pairs[kStep].second;
  if constexpr (!kNetwork.Uses(kLow, 0, kStep)) v[kLow] = load(kLow);
  if constexpr (!kNetwork.Uses(kHigh, 0, kStep)) v[kHigh] = load(kHigh);
  const V least = hn::Min(v[kLow], v[kHigh]);
  v[kHigh] = hn::Max(v[kLow], v[kHigh]);
  v[kLow] = least;
  if constexpr (!kNetwork.Uses(kLow, kStep + 1, kNetwork.size)) store(kLow, v[kLow]);
  if constexpr (!kNetwork.Uses(kHigh, kStep + 1, kNetwork.size)) store(kHigh, v[kHigh]);
}

// Runs a network over load(0), load(1)... The results go to out[0], out[stride]..., the upper half
// of them `shift` further on. chore(0) to chore(kChores - 1) are spread among the comparators.
template <size_t kSize, Network kNetwork, size_t kChores = 0, class V, class Load,
          class Chore = std::identity>
HWY_INLINE void Run(Load load, V* out, size_t stride = 1, ptrdiff_t shift = 0, Chore chore = {}) {
  V v[kSize];
  const auto store = [=](size_t i, V result)
                         AGGREX_BODY { out[i * stride + (i < kSize / 2 ? 0 : shift)] = result; };
  const auto chores = [=](size_t step) AGGREX_BODY {
    HWY_UNROLL(8)
    for (size_t i = step * kChores / kNetwork.size; i < (step + 1) * kChores / kNetwork.size; ++i) {
      static_cast<void>(chore(i));
    }
  };
  [&]<size_t... kStep>(std::index_sequence<kStep...>) AGGREX_BODY {
    ((chores(kStep), Compare<kNetwork, kStep>(v, load, store)), ...);
  }(std::make_index_sequence<kNetwork.size>());
}

// The same in place.
template <size_t kSize, Network kNetwork, class V>
HWY_INLINE void Apply(V* v, size_t stride = 1, ptrdiff_t shift = 0) {
  const auto load = [=](size_t i)
                        AGGREX_BODY { return v[i * stride + (i < kSize / 2 ? 0 : shift)]; };
  Run<kSize, kNetwork>(load, v, stride, shift);
}

// The first levels of a merge of two ascending halves, which leave bitonic parts of `part` vectors.
template <size_t kParts, class V>
HWY_INLINE void Split(V* v, ptrdiff_t part) {
  HWY_UNROLL(4)
  for (ptrdiff_t i = 0; i < part; ++i) {
    Apply<kParts, BitonicMerge(kParts, true)>(v + i, part, part - 1 - 2 * i);
  }
}

template <class V>
HWY_INLINE void Split(V* v, size_t size, size_t part) {
  if (size == 2 * part) return Split<2>(v, part);
  if (size == 4 * part) return Split<4>(v, part);
  if (size == 8 * part) return Split<8>(v, part);
  Split<16>(v, part);
}

// Splits a merge of more than kRun * kRun vectors down to parts of kRun.
template <class V>
HWY_NOINLINE void SplitLong(V* v, size_t size, size_t used) {
  size_t part = kRun;
  while (part * kRun < size) part *= kRun;
  Split(v, size, part);
  for (; part > kRun; part /= kRun) {
    const size_t stride = part / kRun;
    for (size_t start = 0; start < used; start += part) {
      for (size_t i = start; i < start + stride; ++i) {
        Apply<kRun, BitonicMerge(kRun, false)>(v + i, stride);
      }
    }
  }
}

// Merges the ascending halves of v[0, size), where all from v[used] on is padding.
template <class V>
HWY_INLINE void Merge(V* v, size_t size, size_t used) {
  size_t i = 0;
  if (size == 2 * kRun) {
    // The lower part is sorted as it is split off.
    const auto lower = [=](size_t k) AGGREX_BODY {
      const V a = v[k], b = v[2 * kRun - 1 - k];
      v[2 * kRun - 1 - k] = hn::Max(a, b);
      return hn::Min(a, b);
    };
    Run<kRun, BitonicMerge(kRun, false)>(lower, v);
    i = kRun;
  } else if (size <= kRun * kRun) {
    Split(v, size, kRun);  // A constant stride leaves no address to compute.
  } else {
    SplitLong(v, size, used);
  }
  for (; i < used; i += kRun) {
    Apply<kRun, BitonicMerge(kRun, false)>(v + i);
  }
}

constexpr size_t PaddedRows(size_t n) { return std::bit_ceil(std::max<size_t>(n, 4)); }

// So many vectors are sorted by one network.
inline constexpr size_t kFirst = HWY_REGISTERS >= 32 ? 32 : kRun;

// Sorts load(0), load(1)... into `out`. kSize is a power of two up to kFirst.
template <size_t kSize, size_t kChores, class V, class Load, class Chore>
HWY_INLINE void SortRun(Load load, V* out, Chore chore) {
  Run<kSize, kSize == 16 ? GreenSort() : OddEvenSort(kSize), kChores>(load, out, 1, 0, chore);
}

// Merges the ascending runs of `sorted` in v[0, n) into runs of `longest`, both powers of two.
// From n up to PaddedRows(n), `v` holds the largest value.
template <class V>
HWY_NOINLINE void MergeRuns(V* v, size_t n, size_t sorted, size_t longest) {
  for (; sorted < std::min(n, longest); sorted *= 2) {
    for (size_t i = 0; i + sorted < n; i += 2 * sorted) {
      Merge(v + i, 2 * sorted, std::min(2 * sorted, n - i));
    }
  }
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
