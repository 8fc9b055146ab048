// The means of many overlapping subsets of the same rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Rows are taken four at a time: the 16 sums of each four are made once, and a subset then adds one
// of them instead of up to four rows. Sums are float64, and no row outside a subset touches it.
class SubsetMeans {
 public:
  // Each subset lists distinct numbers below `rows`, and all have one size.
  SubsetMeans(size_t rows, std::span<const std::vector<int>> subsets);

  // The bytes of 64-byte aligned workspace that Compute needs.
  size_t workspace() const;
  // Writes the mean of subset k at out[k], in the rows' WorkingType. The rows have one size, one
  // float dtype and scale 1.
  void Compute(std::span<const View> rows, std::span<std::byte* const> out,
               std::byte* workspace) const;

 private:
  size_t groups_;
  size_t members_;
  std::vector<uint8_t> picks_;  // For each subset and group, a bit for each member.
};

}  // namespace aggrex::kernels
