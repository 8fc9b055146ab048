// The family's factories, and what they share.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "aggregators/privacy/privacy.pb.h"
#include "core/builder.h"

namespace aggrex::privacy {

StatusOr<ProcessPtr> MakeSecureSum(const SecureSumConfig& config, Builder& builder);
StatusOr<ProcessPtr> MakeModularClip(const ModularClipConfig& config, Builder& builder);
StatusOr<ProcessPtr> MakeDpMean(const DpMeanConfig& config, Builder& builder);
StatusOr<ProcessPtr> MakeDistributedDp(const DistributedDpConfig& config, Builder& builder);

// Within these, the factors that take floats to a grid are finite floats themselves.
inline constexpr double kSmallestBound = 1e-20;
inline constexpr double kLargestBound = 1e20;
inline bool IsBound(double bound) { return bound >= kSmallestBound && bound <= kLargestBound; }

// Follows a quantile of the clients' norms across rounds (Andrew et al., 2021).
class Quantile {
 public:
  template <typename Adaptive>
  static StatusOr<Quantile> Create(const Adaptive& config, const Stage& stage) {
    if (!IsBound(config.initial()) || !IsBound(config.learning_rate()) ||
        !(config.target_quantile() >= 0 && config.target_quantile() <= 1)) {
      return BadUsage(
          "adaptive needs a positive initial and learning_rate, and a target_quantile from 0 to 1");
    }
    return Quantile{stage.Key("estimate"), config.initial(), config.target_quantile(),
                    config.learning_rate()};
  }

  // From the state, or from the round's parameters once Publish has run.
  double Estimate(const Record& record) const {
    const auto found = record.numbers.find(key);
    return found != record.numbers.end() && IsBound(found->second) ? found->second : initial;
  }
  void Publish(RoundContext& round) const { round.parameters.numbers[key] = Estimate(round.state); }
  void Learn(RoundContext& round, double fraction_within) const {
    const double next = Estimate(round.state) * std::exp(-rate * (fraction_within - target));
    round.next_state.numbers[key] = std::clamp(next, kSmallestBound, kLargestBound);
  }

  std::string key;
  double initial;
  double target;
  double rate;
};

// The remainder that is never negative.
inline Int128 FloorMod(Int128 value, Int128 modulus) {
  return value >= 0 && value < modulus ? value : (value % modulus + modulus) % modulus;
}

}  // namespace aggrex::privacy
