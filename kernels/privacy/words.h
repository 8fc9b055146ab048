// Arithmetic on the 64-bit words in which secure and private sums are formed. All of it wraps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"
#include "kernels/privacy/crypto.h"

namespace aggrex::kernels {

// Takes x to round((clamp(x, lower, upper) - centre) * factor) - offset.
struct Grid {
  double lower;
  double upper;
  double centre;
  double factor;
  int64_t offset;
};
struct Clamped {
  bool below = false;
  bool above = false;
};
// `values` are finite floats with scale 1. Ties round to even.
Clamped FindClamped(View values, double lower, double upper);
void Quantize(View values, const Grid& grid, uint64_t* out);

// Adds `values`, which are below 2^31 in magnitude, cut toward zero so that no norm grows.
void AddTruncated(std::span<const float> values, uint64_t* sums);
// Rounds the same up or down, without bias, by one word of `random` each.
void RoundStochastically(std::span<const float> values, const uint32_t* random, uint64_t* out);

void AddWords(std::span<const uint64_t> words, uint64_t* sums);

struct Mask {
  crypto::Key key;
  bool subtract = false;
};
// Adds or subtracts stream `stream` of each mask, read as 32-bit numbers if `bits` is at most 32
// and else as 64-bit ones. Only the low `bits` bits of each word mean anything afterwards.
void ApplyMasks(std::span<const Mask> masks, uint64_t stream, int bits, std::span<uint64_t> words);

// The low `bits` bits of each word, from the least significant bit of the first byte on.
constexpr size_t PackedBytes(size_t size, int bits) { return (size * bits + 7) / 8; }
void Pack(std::span<const uint64_t> words, int bits, std::byte* out);
// Adds packed numbers to the low `bits` bits of `sums`; the other bits mean nothing afterwards.
void AddPacked(const std::byte* packed, int bits, std::span<uint64_t> sums);

}  // namespace aggrex::kernels
