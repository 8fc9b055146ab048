#include "kernels/privacy/noise.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/dtype.h"

namespace aggrex::kernels {
namespace {

constexpr double kCutoff = 32;  // In deviations.

// A random word holds a layer in its low bits, then a sign, and a position in the rest.
struct Proposal {
  size_t layer;
  uint64_t sign;  // All ones for a negative sample.
  uint64_t magnitude;
  uint64_t remainder;

  template <int kLayerBits>
  static Proposal Of(uint64_t word, const uint64_t* widths) {
    const size_t layer = word & ((1 << kLayerBits) - 1);
    const Uint128 product = Uint128{word >> (kLayerBits + 1) << (kLayerBits + 1)} * widths[layer];
    return {layer, -(word >> kLayerBits & 1), static_cast<uint64_t>(product >> 64),
            static_cast<uint64_t>(product) >> (kLayerBits + 1)};
  }
  uint64_t value() const { return (magnitude ^ sign) - sign; }
};

}  // namespace

// Hands out a keystream one word at a time.
class NoiseSampler::Words {
 public:
  explicit Words(crypto::Keystream& random) : random_(random) {}

  uint64_t Next() {
    if (left_ == 0) {
      random_.Fill(crypto::WritableBytesOf(words_.value));
      left_ = words_.value.size();
    }
    return words_.value[--left_];
  }

  // True with exactly this probability, however small: compares its binary digits with random ones.
  bool Bernoulli(double probability) {
    if (probability >= 1) return true;
    while (probability > 0) {
      probability *= 0x1p53;
      const double digits = std::floor(probability);
      const auto drawn = static_cast<double>(Next() >> 11);
      if (drawn != digits) return drawn < digits;
      probability -= digits;
    }
    return false;
  }

 private:
  crypto::Keystream& random_;
  crypto::Secret<std::array<uint64_t, 128>> words_;
  size_t left_ = 0;
};

NoiseSampler::NoiseSampler(double deviation, bool skellam)
    : deviation_(deviation), skellam_(skellam) {
  // The layers hold the mass of the right half, and a little that overhangs it.
  double area = (deviation * std::sqrt(std::numbers::pi / 2) + 0.5) / kLayers;
  do {
    area *= 1.004;
  } while (!Stack(area));
}

double NoiseSampler::Density(uint64_t x) const {
  const auto k = static_cast<double>(x);
  const double variance = deviation_ * deviation_;
  if (!skellam_) return std::exp(-k * k / (2 * variance));
  // exp(-variance) I_k(variance) by Debye's uniform expansion (DLMF 10.41.3). The first term left
  // out is below 2^-51 from kMinSkellamDeviation on.
  const double r = std::sqrt(k * k + variance * variance);
  const double p = k * k / (r * r);
  const double u1 = (3 - 5 * p) / 24;
  const double u2 = (81 + p * (-462 + p * 385)) / 1152;
  const double u3 = (30375 + p * (-369603 + p * (765765 - p * 425425))) / 414720;
  return std::exp(k * k / (r + variance) - k * std::asinh(k / variance)) * std::sqrt(variance / r) *
         (1 + (u1 + (u2 + u3 / r) / r) / r);
}

bool NoiseSampler::Stack(double area) {
  widths_[0] = static_cast<uint64_t>(kCutoff * deviation_) + 1;
  floors_[0] = 0;
  for (size_t i = 0; i < kLayers; ++i) {
    // A layer above the top has no width, and nothing drawn from it is kept.
    floors_[i + 1] = floors_[i] + area / std::max<uint64_t>(widths_[i], 1);
    uint64_t low = 0;
    uint64_t high = widths_[i];
    while (low < high) {
      const uint64_t middle = (low + high) / 2;
      if (Density(middle) > floors_[i + 1]) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    widths_[i + 1] = low;
  }
  return widths_[kLayers] == 0;
}

uint64_t NoiseSampler::Resolve(uint64_t word, Words& spare) const {
  constexpr uint64_t kPositions = uint64_t{1} << (63 - kLayerBits);
  for (;; word = spare.Next()) {
    Proposal p = Proposal::Of<kLayerBits>(word, widths_.data());
    const uint64_t width = widths_[p.layer];
    if (width == 0) continue;
    // Lemire's test makes the magnitude exactly uniform. It draws again in the same layer, so that
    // all layers stay equally likely.
    while (p.remainder < kPositions % width) {
      const uint64_t position = spare.Next() << (kLayerBits + 1);
      p = Proposal::Of<kLayerBits>(position | (word & (2 * kLayers - 1)), widths_.data());
    }
    if (p.magnitude == 0 && p.sign) continue;  // Zero has one sign only.
    const double floor = floors_[p.layer];
    if (p.magnitude < widths_[p.layer + 1] ||
        spare.Bernoulli((Density(p.magnitude) - floor) / (floors_[p.layer + 1] - floor))) {
      return p.value();
    }
  }
}

void NoiseSampler::Add(crypto::Keystream& random, std::span<uint64_t> words) const {
  constexpr size_t kChunk = 2048;
  crypto::Secret<std::array<uint64_t, kChunk>> drawn;
  Words spare(random);
  const uint64_t* widths = widths_.data();
  for (size_t done = 0; done < words.size(); done += kChunk) {
    const size_t size = std::min(kChunk, words.size() - done);
    random.Fill(std::as_writable_bytes(std::span(drawn.value.data(), size)));
    uint64_t* out = &words[done];
    for (size_t i = 0; i < size; ++i) {
      const Proposal p = Proposal::Of<kLayerBits>(drawn.value[i], widths);
      if (p.magnitude != 0 && p.magnitude < widths[p.layer + 1] && p.remainder >= widths[p.layer])
          [[likely]] {
        out[i] += p.value();
      } else {
        out[i] += Resolve(drawn.value[i], spare);
      }
    }
  }
}

}  // namespace aggrex::kernels
