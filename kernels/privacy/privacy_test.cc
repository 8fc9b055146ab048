#include <gtest/gtest.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <random>

#include "hwy/targets.h"
#include "kernels/privacy/noise.h"
#include "kernels/privacy/renyi.h"
#include "kernels/privacy/shamir.h"
#include "kernels/privacy/words.h"

namespace aggrex {
namespace {

using crypto::Key;
using kernels::NoiseSampler;

Key Hex(const std::string& text) {
  Key key;
  for (size_t i = 0; i < 32; ++i)
    key.value[i] = std::byte(std::stoi(text.substr(2 * i, 2), {}, 16));
  return key;
}

TEST(Crypto, AgreesAsRfc7748AndRefusesSmallOrder) {
  const crypto::KeyPair alice(
      Hex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a"));
  const auto bob = Hex("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f");
  EXPECT_EQ(alice.Agree(bob.value)->value,
            Hex("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742").value);
  EXPECT_FALSE(alice.Agree({}));
  EXPECT_FALSE(alice.Agree({std::byte{1}}));
}

TEST(Crypto, KeystreamIsAesInCounterMode) {
  const Key key = Key::Random();
  std::vector<unsigned char> got(40000), expected(40000);
  crypto::Keystream stream;
  stream.Start(key, 0x0107);
  stream.Fill(std::as_writable_bytes(std::span(got).first(5)));
  stream.Fill(std::as_writable_bytes(std::span(got).subspan(5)));

  const unsigned char counter[16] = {7, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2};
  EVP_CIPHER_CTX* context = EVP_CIPHER_CTX_new();
  EVP_EncryptInit(context, EVP_aes_256_ctr(), reinterpret_cast<const uint8_t*>(&key), counter);
  int size = 0;
  EVP_EncryptUpdate(context, expected.data(), &size, expected.data(), expected.size());
  EVP_CIPHER_CTX_free(context);
  EXPECT_EQ(got, expected);
}

TEST(Shamir, AnyThresholdOfSharesGivesTheKeyAndFewerDoNot) {
  std::mt19937 random(1);
  for (auto [threshold, count] : {std::pair{2, 2}, {3, 5}, {40, 300}}) {
    const Key key = Key::Random();
    std::vector<crypto::NumberedShare> shares;
    for (const auto& share : crypto::Split(key, threshold, count)) {
      shares.push_back({static_cast<uint32_t>(shares.size()), share});
    }
    for (int trial = 0; trial < 5; ++trial) {
      std::shuffle(shares.begin(), shares.end(), random);
      EXPECT_EQ(crypto::Combine(std::span(shares).first(threshold)).value, key.value);
      EXPECT_NE(crypto::Combine(std::span(shares).first(threshold - 1)).value, key.value);
    }
  }
}

TEST(Words, PackingKeepsExactlyTheLowBits) {
  std::mt19937_64 random(2);
  for (int bits = 1; bits <= 64; ++bits) {
    for (size_t size : {1, 7, 64, 333}) {
      std::vector<uint64_t> words(size), sums(size, 5);
      std::generate(words.begin(), words.end(), std::ref(random));
      std::vector<std::byte> packed(kernels::PackedBytes(size, bits)), expected = packed;
      for (size_t bit = 0; bit < size * bits; ++bit) {
        expected[bit / 8] |= std::byte((words[bit / bits] >> bit % bits & 1) << bit % 8);
      }
      kernels::Pack(words, bits, packed.data());
      ASSERT_EQ(packed, expected) << bits;
      kernels::AddPacked(packed.data(), bits, sums);
      for (size_t i = 0; i < size; ++i) ASSERT_EQ((sums[i] - 5 - words[i]) << (64 - bits), 0u);
    }
  }
}

TEST(Words, EveryTargetMatchesScalarLoops) {
  std::mt19937 random(3);
  std::vector<float> values(1003);
  std::vector<uint32_t> draws(values.size());
  for (float& value : values) value = std::normal_distribution<float>(0, 100)(random);
  std::generate(draws.begin(), draws.end(), std::ref(random));
  const kernels::Grid grid{-150, 1e4, 0, 0x1p38 / 3, -7};
  const kernels::Mask mask{Key::Random(), true};
  std::vector<uint32_t> stream(2 * values.size());
  crypto::Keystream keystream;
  keystream.Start(mask.key, 9);
  keystream.Fill(std::as_writable_bytes(std::span(stream)));

  for (int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<uint64_t> steps(values.size()), cut = steps, rounded = steps, narrow = steps,
                                                wide = steps;
    const View view{DType::kF32, values.data(), values.size()};
    kernels::Quantize(view, grid, steps.data());
    EXPECT_FALSE(kernels::FindClamped({DType::kF64, &grid.upper, 1}, 1, 1e4).below);
    const kernels::Clamped clamped = kernels::FindClamped(view, grid.lower, grid.upper);
    EXPECT_TRUE(clamped.below && !clamped.above);
    kernels::AddTruncated(values, cut.data());
    kernels::RoundStochastically(values, draws.data(), rounded.data());
    kernels::ApplyMasks({&mask, 1}, 9, 32, narrow);
    kernels::ApplyMasks({&mask, 1}, 9, 33, wide);
    for (size_t i = 0; i < values.size(); ++i) {
      const float floor = std::floor(values[i]);
      ASSERT_EQ(int64_t(steps[i]), std::llrint(std::max(values[i], -150.f) * grid.factor) + 7);
      ASSERT_EQ(int64_t(cut[i]), int64_t(values[i]));
      ASSERT_EQ(int64_t(rounded[i]), floor + ((draws[i] >> 8) * 0x1p-24 < values[i] - floor));
      ASSERT_EQ(uint32_t(-narrow[i]), stream[i]);
      ASSERT_EQ(-wide[i], stream[2 * i] | uint64_t{stream[2 * i + 1]} << 32);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Draws seeded samples, and checks each bin's count and the chi-square of them all. Bins expected
// to hold fewer than five are pooled, so the far tails are one of the checks.
void ExpectDistribution(const NoiseSampler& sampler, size_t draws, int bins,
                        const std::function<int64_t(int64_t)>& bin_of,
                        const std::function<double(int)>& probability) {
  crypto::Keystream random;
  random.Start(Key(), bins);
  std::vector<double> counts(bins);
  for (size_t done = 0; done < draws; done += 1 << 14) {
    std::vector<uint64_t> words(1 << 14);
    sampler.Add(random, words);
    for (uint64_t word : words) ++counts.at(bin_of(static_cast<int64_t>(word)));
  }
  double chi_square = 0, freedom = 0, rare = 0, rare_expected = 0;
  for (int bin = 0; bin < bins; ++bin) {
    const double expected = probability(bin) * draws;
    if (expected < 5) {
      rare += counts[bin];
      rare_expected += expected;
      continue;
    }
    EXPECT_NEAR(counts[bin], expected, 5 * std::sqrt(expected)) << "bin " << bin;
    chi_square += std::pow(counts[bin] - expected, 2) / expected;
    ++freedom;
  }
  EXPECT_NEAR(rare, rare_expected, 4 * std::sqrt(rare_expected) + 0.5);
  EXPECT_LT(chi_square, freedom + 4 * std::sqrt(2 * freedom));
}

TEST(Noise, SmallGaussiansMatchTheirMassFunction) {
  for (double sigma : {1.0, 7.3}) {
    ExpectDistribution(
        NoiseSampler::Gaussian(sigma), 1 << 22, 201, [](int64_t x) { return x + 100; },
        [&](int bin) {
          return std::exp(-std::pow((bin - 100) / sigma, 2) / 2) / sigma /
                 std::sqrt(2 * std::numbers::pi);
        });
  }
}

TEST(Noise, LargeGaussiansMatchIntoTheTailsAndInTheLowBits) {
  for (int shift : {28, 42}) {  // Bins are a quarter of a deviation wide.
    const auto sampler = NoiseSampler::Gaussian(std::ldexp(4, shift));
    const auto tail = [](int bin) { return std::erfc((bin - 32) / 4.0 / std::sqrt(2)) / 2; };
    ExpectDistribution(
        sampler, 1 << 24, 64, [=](int64_t x) { return (x >> shift) + 32; },
        [&](int bin) { return tail(bin) - tail(bin + 1); });
    ExpectDistribution(
        sampler, 1 << 20, 256, [](int64_t x) { return x & 255; }, [](int) { return 1.0 / 256; });
  }
}

TEST(Noise, SkellamIsTheDifferenceOfTwoPoissons) {
  constexpr double kMean = 64 * 64 / 2.0;
  std::vector<double> poisson(4096);
  for (size_t k = 0; k < poisson.size(); ++k) {
    poisson[k] = std::exp(k * std::log(kMean) - kMean - std::lgamma(k + 1.0));
  }
  ExpectDistribution(
      NoiseSampler::Skellam(64), 1 << 23, 1001, [](int64_t x) { return x + 500; },
      [&](int bin) {
        return std::inner_product(poisson.begin() + std::abs(bin - 500), poisson.end(),
                                  poisson.begin(), 0.0);
      });
}

// From the tests of TensorFlow Privacy and dp-accounting.
TEST(Renyi, MatchesTheReferenceValues) {
  struct Row {
    double multiplier, rate, rounds, delta, epsilon;
  };
  for (const Row& row : {Row{1.3, 0.0025, 6000, 1e-5, 0.7242234},
                         {1.0, 0.001, 30000, 1e-7, 1.4154988},
                         {0.7, 0.01, 120, 1e-5, 3.2391922},
                         {0.7, 1, 2, 1e-5, 10.8602036},
                         {0.35, 0.01, 120, 1e-5, 22.5970358}}) {
    std::vector<double> costs = renyi::SampledGaussian(row.multiplier, row.rate);
    for (double& cost : costs) cost *= row.rounds;
    EXPECT_NEAR(renyi::Epsilon(costs, row.delta), row.epsilon, 1e-6 * row.epsilon);
  }
  EXPECT_NEAR(renyi::Epsilon(renyi::Gaussian(4.530877117), renyi::Orders::kAll, 1e-6), 1, 1e-7);
}

}  // namespace
}  // namespace aggrex
