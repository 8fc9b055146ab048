// The counter-based generator behind codecs. It is not for secrets.
#pragma once

#include <cstdint>

namespace aggrex::kernels {

inline constexpr uint64_t kSplitMixStep = 0x9E3779B97F4A7C15;
inline constexpr uint64_t kSplitMixFirst = 0xBF58476D1CE4E5B9;
inline constexpr uint64_t kSplitMixSecond = 0x94D049BB133111EB;

// Output number `counter`, from 0, of SplitMix64 (Steele, Lea and Flood, 2014) seeded with `key`.
constexpr uint64_t RandomWord(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * kSplitMixStep;
  z = (z ^ (z >> 30)) * kSplitMixFirst;
  z = (z ^ (z >> 27)) * kSplitMixSecond;
  return z ^ (z >> 31);
}

}  // namespace aggrex::kernels
