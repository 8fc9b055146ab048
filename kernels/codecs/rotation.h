// Random rotations, and EDEN's quantiser on rotated values.
//
// A piece of n values is rotated by R = H D2 H D1 / n, where H is the Walsh-Hadamard matrix of ones
// and minus ones, and the diagonal signs D1 and D2 are the first 2n bits that a key generates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace aggrex::kernels {

// Pieces are powers of two: from 16 vectors of 16 values to what fits the first-level cache.
inline constexpr size_t kSmallestPiece = 256;
inline constexpr size_t kLargestPiece = 4096;

// R and its inverse, in place, for a power of two up to kLargestPiece.
void Rotate(uint64_t key, std::span<float> values);
void Unrotate(uint64_t key, std::span<float> values);

// How one piece is coded: each rotated value, in units of their root mean square, becomes the
// nearest Lloyd-Max centroid q of a standard normal. Codes lie in planes of one bit per value:
// the signs, then the magnitudes' indices from their highest bit down.
struct EdenPiece {
  uint64_t key = 0;
  size_t size = kLargestPiece;  // From kSmallestPiece.
  int bits = 1;                 // With no bits, q is zero.
  size_t wide = 0;  // The first so many, a multiple of 16, have one bit more: at most 8.

  size_t bytes() const { return (bits * size + wide) / 8; }
};

// Inner products of y = Rx and q. They are summed in float32, as if y were `size` times larger.
struct EdenProducts {
  double yy = 0;
  double qy = 0;
  double qq = 0;
  double l1 = 0;  // Of x.
};

EdenProducts EdenEncode(const EdenPiece& piece, const float* values, uint8_t* planes);
// Writes the inverse rotation of scale * q.
void EdenDecode(const EdenPiece& piece, const uint8_t* planes, float scale, float* out);

}  // namespace aggrex::kernels
