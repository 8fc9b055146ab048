// Inner products of rows about a centre, from which all their distances follow.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Differences from a centre are cut off here, so that sums of their squares stay finite. Only
// float64 values get this far.
inline constexpr double kFarthest = 0x1p450;

// The place of the pair (i, j), j <= i, in a lower triangle stored row by row.
constexpr size_t PairIndex(size_t i, size_t j) { return i * (i + 1) / 2 + j; }

// The bytes of 64-byte aligned workspace that AddGram needs.
size_t GramWorkspace(size_t rows);

// Adds the inner product of rows i and j to gram[PairIndex(i, j)], after taking a centre from each:
// the first row where that lies near every majority of the rows, else the coordinate-wise lower
// median. So a common part cancels before anything is squared, and no minority of rows can cost the
// others their digits. Products are float32 where the rows are no wider and the squares fit, else
// float64; long sums are float64. The rows are as MeanOfRanks takes them. Returns false if any
// value is not finite.
bool AddGram(std::span<const View> rows, double* gram, std::byte* workspace);

// The sum of (row[i] * row.scale - centre[i])^2 in float64, not finite if the row is not. `centre`
// is empty for zeros, or kF32 or kF64 with scale 1.
double SquaredDistance(View row, View centre);

}  // namespace aggrex::kernels
