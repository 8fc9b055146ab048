// Shamir's secret sharing of 32-byte keys, over the field of 2^61 - 1, in constant time.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/privacy/crypto.h"

namespace aggrex::crypto {

// One field element for each seven bytes of the key.
using Share = std::array<uint64_t, 5>;

// Share i is the polynomials' value at i + 1. Any `threshold` of them give the key, and fewer tell
// nothing about it.
std::vector<Secret<Share>> Split(const Key& key, size_t threshold, size_t count);

struct NumberedShare {
  uint32_t number;  // Its position in what Split returned.
  Secret<Share> share;
};
// The shares have distinct numbers. Too few, or a wrong one, give a wrong key.
Key Combine(std::span<const NumberedShare> shares);

}  // namespace aggrex::crypto
