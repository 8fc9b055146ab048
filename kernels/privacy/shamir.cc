#include "kernels/privacy/shamir.h"

#include "kernels/dtype.h"

namespace aggrex::crypto {
namespace {

constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;
constexpr size_t kLimbs = std::tuple_size_v<Share>;
constexpr size_t kLimbBytes = 7;

// a * b + c in the field, for operands up to kPrime.
uint64_t MulAdd(uint64_t a, uint64_t b, uint64_t c) {
  const Uint128 wide = Uint128{a} * b + c;
  uint64_t folded = static_cast<uint64_t>(wide & kPrime) + static_cast<uint64_t>(wide >> 61);
  folded = (folded & kPrime) + (folded >> 61);
  return (folded + ((folded + 1) >> 61)) & kPrime;
}

// By Fermat's little theorem; `a` is public.
uint64_t Inverse(uint64_t a) {
  uint64_t result = 1;
  for (uint64_t exponent = kPrime - 2; exponent > 0; exponent >>= 1, a = MulAdd(a, a, 0)) {
    if (exponent & 1) result = MulAdd(result, a, 0);
  }
  return result;
}

}  // namespace

std::vector<Secret<Share>> Split(const Key& key, size_t threshold, size_t count) {
  std::vector<Secret<Share>> shares(count);
  Keystream random = Keystream::Fresh();
  // Horner's rule at every point at once, from the highest coefficient down to the key.
  for (size_t degree = threshold; degree-- > 0;) {
    Secret<Share> coefficient;
    if (degree > 0) {
      random.Fill(WritableBytesOf(coefficient.value));
    } else {
      for (size_t i = 0; i < key.value.size(); ++i) {
        coefficient.value[i / kLimbBytes] |= uint64_t(key.value[i]) << (i % kLimbBytes * 8);
      }
    }
    for (size_t point = 0; point < count; ++point) {
      for (size_t limb = 0; limb < kLimbs; ++limb) {
        uint64_t& value = shares[point].value[limb];
        value = MulAdd(value, point + 1, coefficient.value[limb] & kPrime);
      }
    }
  }
  return shares;
}

Key Combine(std::span<const NumberedShare> shares) {
  Secret<Share> constant;
  for (const NumberedShare& own : shares) {
    uint64_t numerator = 1;
    uint64_t denominator = 1;
    for (const NumberedShare& other : shares) {
      if (&other == &own) continue;
      numerator = MulAdd(numerator, uint64_t{other.number} + 1, 0);
      denominator = MulAdd(denominator, (kPrime + other.number - own.number) % kPrime, 0);
    }
    const uint64_t lagrange = MulAdd(numerator, Inverse(denominator), 0);
    for (size_t limb = 0; limb < kLimbs; ++limb) {
      constant.value[limb] = MulAdd(lagrange, own.share.value[limb] & kPrime, constant.value[limb]);
    }
  }
  Key key;
  for (size_t i = 0; i < key.value.size(); ++i) {
    key.value[i] = std::byte(constant.value[i / kLimbBytes] >> (i % kLimbBytes * 8));
  }
  return key;
}

}  // namespace aggrex::crypto
