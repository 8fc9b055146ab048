// An integer wide enough to hold any sum of weights times 64-bit values exactly.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/dtype.h"

namespace aggrex {

// Two's complement, in 448 bits. Weights span 305 bits, values add 64, and the client count 22.
class WideInteger {
 public:
  // A weight in units of 2^-179, the last place of the smallest one.
  static WideInteger OfWeight(double weight) {
    WideInteger wide;
    if (weight == 0) return wide;
    int exponent = 0;
    const auto mantissa = static_cast<uint64_t>(std::ldexp(std::frexp(weight, &exponent), 53));
    const int shift = exponent - 53 + 179;
    const Uint128 placed =
        (shift < 0 ? Uint128{mantissa} >> std::min(-shift, 64) : Uint128{mantissa} << shift % 64);
    const int limb = std::max(shift, 0) / 64;
    wide.limbs_[limb] = static_cast<uint64_t>(placed);
    wide.limbs_[limb + 1] = static_cast<uint64_t>(placed >> 64);
    return wide;
  }

  // Adds wide * factor, where the factor's magnitude is below 2^64.
  void AddProduct(const WideInteger& wide, Int128 factor) {
    // Subtracting is adding to the complement.
    const uint64_t flip = factor < 0 ? UINT64_MAX : 0;
    const auto magnitude = static_cast<uint64_t>(factor < 0 ? -factor : factor);
    Uint128 carry = 0;
    for (size_t i = 0; i < kLimbs; ++i, carry >>= 64) {
      carry += Uint128{wide.limbs_[i]} * magnitude + (limbs_[i] ^ flip);
      limbs_[i] = static_cast<uint64_t>(carry) ^ flip;
    }
  }

  bool is_zero() const { return limbs_ == decltype(limbs_){}; }
  bool is_negative() const { return limbs_.back() >> 63; }

  // This over a positive `divisor`, rounded half to even. The quotient is below 2^65.
  Int128 DividedBy(const WideInteger& divisor) const {
    WideInteger rest = *this;
    Int128 quotient = 0;
    // Each estimate is good to 50 bits, so two leave less than one and a half divisors.
    for (int pass = 0; pass < 2; ++pass) {
      const auto step =
          static_cast<Int128>(std::clamp(std::round(rest.Estimate() / divisor.Estimate()),
                                         -0x1.FFFFFFFFFFFFFp63, 0x1.FFFFFFFFFFFFFp63));
      rest.AddProduct(divisor, -step);
      quotient += step;
    }
    const int sign = rest.is_negative() ? -1 : 1;
    WideInteger past_half;  // 2 |rest| - divisor
    past_half.AddProduct(rest, 2 * sign);
    past_half.AddProduct(divisor, -1);
    const bool away = past_half.is_zero() ? quotient % 2 != 0 : !past_half.is_negative();
    return quotient + (away ? sign : 0);
  }

 private:
  static constexpr size_t kLimbs = 7;

  double Estimate() const {
    const uint64_t flip = is_negative() ? UINT64_MAX : 0;
    double magnitude = 0;
    for (size_t i = kLimbs; i-- > 0;)
      magnitude = magnitude * 0x1p64 + static_cast<double>(limbs_[i] ^ flip);
    return flip ? -magnitude - 1 : magnitude;
  }

  std::array<uint64_t, kLimbs> limbs_{};
};

}  // namespace aggrex
