#include "kernels/float8.h"

#include <algorithm>
#include <cmath>

namespace aggrex::kernels {
namespace {

struct Layout {
  int mantissa_bits;
  int bias;
  int largest_code;
  bool unsigned_zero;  // The code of negative zero is NaN.
};
// In the order of DType.
constexpr Layout kLayouts[] = {
    {3, 7, 0x7E, false}, {2, 15, 0x7B, false}, {3, 8, 0x7F, true}, {2, 16, 0x7F, true}};

int Position(DType dtype) { return static_cast<int>(dtype) - static_cast<int>(DType::kF8E4M3); }

std::array<float, 256> Tabulate(const Layout& layout) {
  std::array<float, 256> values{};
  const int one = 1 << layout.mantissa_bits;
  for (int code = 0; code < 128; ++code) {
    const int exponent = code / one;
    const int mantissa = code % one + (exponent ? one : 0);
    values[code] = std::ldexp(mantissa, std::max(exponent, 1) - layout.bias - layout.mantissa_bits);
    if (code > layout.largest_code) values[code] = code % one ? NAN : INFINITY;
    values[code + 128] = -values[code];
  }
  if (layout.unsigned_zero) values[128] = NAN;
  return values;
}

}  // namespace

const std::array<float, 256>& Float8Values(DType dtype) {
  static const std::array kTables = {Tabulate(kLayouts[0]), Tabulate(kLayouts[1]),
                                     Tabulate(kLayouts[2]), Tabulate(kLayouts[3])};
  return kTables[Position(dtype)];
}

std::optional<uint8_t> RoundToFloat8(DType dtype, double value) {
  if (!std::isfinite(value)) return std::nullopt;
  const Layout& layout = kLayouts[Position(dtype)];
  const int lowest = 1 - layout.bias;
  const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  const int steps = std::lrint(std::ldexp(std::abs(value), layout.mantissa_bits - exponent));
  const int code = ((exponent - lowest) << layout.mantissa_bits) + steps;
  if (code > layout.largest_code) return std::nullopt;
  const bool negative = std::signbit(value) && (code != 0 || !layout.unsigned_zero);
  return code + (negative ? 128 : 0);
}

}  // namespace aggrex::kernels
