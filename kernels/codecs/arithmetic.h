// Plain loops over floats that codecs share. Sums have the same bits on every target.
#pragma once

#include <cstdint>
#include <span>

namespace aggrex::kernels {

// Summed in float64, so no finite input overflows.
double Dot(std::span<const float> a, std::span<const float> b);
double SumOfMagnitudes(std::span<const float> values);

// `out` may be an input.
void Multiply(std::span<const float> values, float factor, float* out);
// Writes a + factor * b.
void AddMultiple(std::span<const float> a, float factor, std::span<const float> b, float* out);

// One bit per value, set for the negative ones, lowest bit first. One more byte may be touched.
void PackSigns(std::span<const float> values, uint8_t* plane);
void UnpackSigns(const uint8_t* plane, float magnitude, std::span<float> out);

}  // namespace aggrex::kernels
