// Finds the finite floats of largest magnitude. Outputs need room for 16 more than the input has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace aggrex::kernels {

// The magnitude that has `rank` others before it in descending order.
float MagnitudeAt(std::span<const float> values, size_t rank);

size_t CountAtLeast(std::span<const float> values, float magnitude);

// How many magnitudes are at or past each bound of an interval.
struct Bracket {
  size_t above_upper = 0;
  size_t from_upper = 0;
  size_t from_lower = 0;
  size_t inside = 0;  // Strictly between the bounds.
};
// Also writes the magnitudes that are inside.
Bracket CountAround(std::span<const float> values, float lower, float upper, float* inside);

// Writes the values of at least `magnitude` and their positions, counted from `first`. Returns how
// many there are.
size_t KeepAtLeast(std::span<const float> values, float magnitude, int32_t first, float* kept,
                   int32_t* positions);

}  // namespace aggrex::kernels
