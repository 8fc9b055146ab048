// Run-length and Elias-gamma coding of integers that are mostly zero.
//
// Each code that is not zero writes gamma(zeros before it + 1), a bit that is set if it is
// negative, and gamma(its magnitude); zeros at the end write one last run. gamma(v) is
// n = floor(log2 v) zeros, a one, and the n bits of v below its highest. Low bits come first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace aggrex::kernels {

// Room that GammaEncode needs.
constexpr size_t GammaRoom(size_t size) { return 8 * size + 16; }

// Takes fewer than 2^16 codes within kLargestCode, and the positions that FindNonZero gives for
// them. Returns the number of bits.
size_t GammaEncode(std::span<const int32_t> codes, std::span<const int32_t> positions,
                   uint8_t* out);

// Writes step * code. Returns false unless `bytes` is exactly out.size() codes. It may read 24
// bytes behind them.
bool GammaDecode(std::span<const uint8_t> bytes, float step, std::span<float> out);

}  // namespace aggrex::kernels
