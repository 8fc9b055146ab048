// The privacy that a pipeline has spent, kept in its state. It only ever grows.
#pragma once

#include <optional>

#include "core/process.h"
#include "kernels/privacy/renyi.h"

namespace aggrex::privacy {

class Ledger {
 public:
  struct Terms {
    renyi::Line cost;  // Of one round.
    renyi::Orders orders = renyi::Orders::kAll;
    double delta = 0;
    std::optional<double> max_epsilon;
    // For Gaussian noise: a round's cost if clients are sampled in secret, and whether to state it.
    // It is charged in any case, so that the figure stays right if it is asked for later.
    std::vector<double> sampled_cost;
    bool states_sampled = false;
  };
  Ledger(Stage stage, Terms terms) : stage_(std::move(stage)), terms_(std::move(terms)) {}

  // Before any client is read: fails if one more round is not allowed.
  Status Allow(const Record& state) const;
  // Puts this round into round.next_state, and reports the total.
  Status Charge(RoundContext& round, Findings& findings) const;

 private:
  renyi::Line AfterRound(const Record& state) const;

  Stage stage_;
  Terms terms_;
};

}  // namespace aggrex::privacy
