// The 8-bit float formats, one value at a time.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/dtype.h"

namespace aggrex::kernels {

constexpr bool IsFloat8(DType dtype) { return IsFloat(dtype) && Width(dtype) == 1; }

// The value of each code.
const std::array<float, 256>& Float8Values(DType dtype);

// The nearest code, ties to even; empty if `value` is beyond the format's range.
std::optional<uint8_t> RoundToFloat8(DType dtype, double value);

}  // namespace aggrex::kernels
