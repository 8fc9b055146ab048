// Rounds floats to evenly spaced points, and packs the points' numbers at a fixed width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace aggrex::kernels {

struct Range {
  float lower = 0;
  float upper = 0;
};
// Empty if a value is not finite. There is at least one.
std::optional<Range> FindRange(std::span<const float> values);

inline constexpr int32_t kLargestCode = (1 << 30) - 64;

// The points origin + code * step. The codes' bounds are exact as floats.
struct Grid {
  float origin = 0;
  float step = 1;
  int32_t lowest = -kLargestCode;
  int32_t highest = kLargestCode;
};

// Writes each value's code, clamped to the grid, and returns the sum of the squared errors. With a
// key, a value goes up with the probability that makes it unbiased; without, ties go to even.
double RoundToGrid(std::span<const float> values, const Grid& grid, std::optional<uint64_t> key,
                   int32_t* codes);

// code - lowest is stored as a plane of bytes for each whole byte of `bits`, lowest first, and then
// a plane of bits for each bit above those. Both functions may touch one byte behind them.
constexpr size_t PackedBytes(size_t size, int bits) {
  return bits / 8 * size + bits % 8 * ((size + 7) / 8);
}
void PackCodes(std::span<const int32_t> codes, int32_t lowest, int bits, uint8_t* out);
void UnpackPoints(const uint8_t* packed, const Grid& grid, int bits, std::span<float> out);

// Writes the positions of the codes that are not zero, and returns their number. `positions` has
// room for 16 more than there are codes.
size_t FindNonZero(std::span<const int32_t> codes, int32_t* positions);

}  // namespace aggrex::kernels
