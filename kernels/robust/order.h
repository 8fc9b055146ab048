// Coordinate-wise order statistics of many rows.
//
// Each vector lane holds one coordinate, and a sorting network runs down the rows, so the work has
// no branch that depends on the data and gives the same bits on every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Which of a coordinate's sorted values are averaged.
struct Ranks {
  size_t first = 0;
  size_t count = 1;
  // If not zero, the ranks above only give a centre, and this many values nearest to it are
  // averaged. Of two equally near values, the lower is taken.
  size_t nearest = 0;
};

// The bytes of 64-byte aligned workspace that MeanOfRanks needs.
size_t OrderWorkspace(size_t rows);

// Writes the mean of `ranks` for each coordinate. The rows have one size, one dtype (kF16, kBF16,
// kF32 or kF64) and scale 1. Unless `outside` is null, adds to outside[i] the number of coordinates
// at which row i lies strictly beyond those ranks. Returns false if any value is not finite.
bool MeanOfRanks(std::span<const View> rows, Ranks ranks, double* out, int64_t* outside,
                 std::byte* workspace);

}  // namespace aggrex::kernels
