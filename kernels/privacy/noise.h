// Integer noise from a cryptographic generator.
//
// Floating-point samplers give away the value beneath the noise, because the set of doubles that
// they can reach depends on it (Mironov, 2012). Here every integer within 32 deviations is
// reachable, with its true probability to about twelve digits, in the far tails as at the centre.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/privacy/crypto.h"

namespace aggrex::kernels {

// A ziggurat over the integers (Buchmann et al., 2013): rectangles of equal area cover the
// distribution, and a point drawn from them is kept if it lies under it. Immutable.
class NoiseSampler {
 public:
  static constexpr double kMaxDeviation = 0x1p44;
  static constexpr double kMinSkellamDeviation = 64;

  // P(x) is proportional to exp(-x^2 / (2 deviation^2)), for a deviation of at least 1.
  static NoiseSampler Gaussian(double deviation) { return {deviation, false}; }
  // The difference of two Poisson variables, each of mean deviation^2 / 2.
  static NoiseSampler Skellam(double deviation) { return {deviation, true}; }

  // Adds an independent sample to each word, in two's complement.
  void Add(crypto::Keystream& random, std::span<uint64_t> words) const;

 private:
  static constexpr int kLayerBits = 10;
  static constexpr size_t kLayers = size_t{1} << kLayerBits;
  class Words;

  NoiseSampler(double deviation, bool skellam);
  // Proportional to P(x), and close to 1 at zero.
  double Density(uint64_t x) const;
  // Stacks layers of this area; returns whether they reach the top.
  bool Stack(double area);
  // The sample that `word` proposes, if it is kept, or else a later one.
  uint64_t Resolve(uint64_t word, Words& spare) const;

  double deviation_;
  bool skellam_;
  // Layer i spans the magnitudes below widths_[i], from floors_[i] up to floors_[i + 1]. Those
  // below widths_[i + 1] lie wholly under the density.
  std::array<uint64_t, kLayers + 1> widths_;
  std::array<double, kLayers + 1> floors_;
};

}  // namespace aggrex::kernels
