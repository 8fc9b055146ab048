#include "kernels/robust/mix.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/robust/mix.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "hwy/highway.h"
#include "kernels/robust/load-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

constexpr size_t kGroup = 4;
constexpr size_t kSums = size_t{1} << kGroup;
constexpr size_t kVectors = 4;
constexpr size_t kTile = kVectors * sizeof(VD) / sizeof(double);

// One tile of a row, times `scale`.
template <typename Stored>
HWY_INLINE void LoadTile(View row, size_t at, VD scale, VD (&tile)[kVectors]) {
  Padded<Stored, kTile> padded;
  const Stored* from = padded.Read(row.as<Stored>() + at, row.size - at);
  __builtin_prefetch(row.as<Stored>() + at + 16 * kTile);
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v) tile[v] = LoadAs(DD(), from + v * hn::Lanes(DD())) * scale;
}

// Fills `sums` with every subset sum of up to kGroup rows times `scale`, over one tile.
template <typename Stored>
HWY_INLINE void Tabulate(std::span<const View> rows, size_t at, VD scale, VD (*sums)[kVectors]) {
  for (VD& sum : sums[0]) sum = hn::Zero(DD());
  for (size_t i = 0; i < rows.size(); ++i) {
    VD row[kVectors];
    LoadTile<Stored>(rows[i], at, scale, row);
    const size_t bit = size_t{1} << i;
    for (size_t lower = 0; lower < bit; ++lower) {
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) sums[bit + lower][v] = sums[lower][v] + row[v];
    }
  }
}

template <typename Stored>
void Mix(std::span<const View> rows, const uint8_t* picks, size_t members,
         std::span<std::byte* const> out, VD (*table)[kSums][kVectors]) {
  using Out = std::conditional_t<sizeof(Stored) == 8, double, float>;
  const size_t groups = hwy::DivCeil(rows.size(), kGroup), size = rows[0].size;
  // A power of two that keeps sums of the largest doubles finite, and rounds nothing.
  const VD scale = hn::Set(DD(), 1.0 / std::bit_ceil(members));
  const VD divisor = scale * hn::Set(DD(), members);
  const bool divides = !std::has_single_bit(members);
  const bool tabulates = members < rows.size();  // The one subset of all rows needs no table.
  for (size_t at = 0; at < size; at += kTile) {
    for (size_t g = 0; tabulates && g < groups; ++g) {
      const size_t count = std::min(kGroup, rows.size() - g * kGroup);
      Tabulate<Stored>(rows.subspan(g * kGroup, count), at, scale, table[g]);
    }
    for (size_t k = 0; k < out.size(); ++k) {
      VD sums[kVectors];
      HWY_UNROLL(4)
      for (VD& sum : sums) sum = hn::Zero(DD());
      for (size_t i = 0; !tabulates && i < rows.size(); ++i) {
        VD row[kVectors];
        LoadTile<Stored>(rows[i], at, scale, row);
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v) sums[v] += row[v];
      }
      for (size_t g = 0; tabulates && g < groups; ++g) {
        const VD* picked = table[g][picks[k * groups + g]];
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v) sums[v] += picked[v];
      }
      Out ragged[kTile];
      Out* const whole = reinterpret_cast<Out*>(out[k]) + at;
      Out* const to = size - at < kTile ? ragged : whole;
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v)
        StoreAs(divides ? sums[v] / divisor : sums[v], to + v * hn::Lanes(DD()));
      if (to == ragged) std::copy_n(ragged, size - at, whole);
    }
  }
}

void MixImpl(std::span<const View> rows, const uint8_t* picks, size_t members,
             std::span<std::byte* const> out, std::byte* workspace) {
  VisitFloats(rows[0], [&]<typename Stored>(const Stored*) HWY_ATTR {
    Mix<Stored>(rows, picks, members, out, reinterpret_cast<VD(*)[kSums][kVectors]>(workspace));
  });
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(MixImpl);

using HWY_NAMESPACE::kGroup;

SubsetMeans::SubsetMeans(size_t rows, std::span<const std::vector<int>> subsets)
    : groups_(hwy::DivCeil(rows, kGroup)),
      members_(subsets[0].size()),
      picks_(subsets.size() * groups_) {
  for (size_t k = 0; k < subsets.size(); ++k) {
    for (int row : subsets[k]) picks_[k * groups_ + row / kGroup] |= 1 << row % kGroup;
  }
}

size_t SubsetMeans::workspace() const {
  return groups_ * HWY_NAMESPACE::kSums * HWY_NAMESPACE::kVectors * 64;
}

void SubsetMeans::Compute(std::span<const View> rows, std::span<std::byte* const> out,
                          std::byte* workspace) const {
  HWY_DYNAMIC_DISPATCH(MixImpl)(rows, picks_.data(), members_, out, workspace);
}

}  // namespace aggrex::kernels
#endif
