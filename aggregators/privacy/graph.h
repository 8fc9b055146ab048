// Who masks with whom, and how many shares give a secret.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/status.h"

namespace aggrex::secagg {

// What a sum must withstand.
struct Tolerance {
  double dropouts = 0;   // Fractions of the cohort,
  double colluders = 0;  // both rounded up.
  int64_t min_clients = 0;
  int64_t threshold = 0;  // If not zero, it replaces `dropouts`.

  Status Check() const;
  int64_t Colluders(int64_t clients) const;
};

// Clients stand on a ring, in a random order, and are known by their places on it. Each has as many
// neighbours to its left as to its right, unless all are neighbours (Bell et al., 2020).
struct Graph {
  // The sparsest graph that keeps secrets except with probability 2^-40, and recovers from the
  // tolerated dropouts except with probability 2^-30. Small cohorts get the complete graph.
  static StatusOr<Graph> For(const Tolerance& tolerance, int64_t clients);

  bool complete() const { return neighbours + 1 == clients; }
  // How many of a client's holders must stay. On a ring the bounds count its neighbours alone.
  uint32_t quorum() const { return complete() ? threshold : threshold + 1; }
  // Those who hold a share of a client's secrets, by share number: its neighbours and itself.
  std::vector<uint32_t> Holders(uint32_t owner) const;
  std::optional<uint32_t> ShareNumber(uint32_t owner, uint32_t holder) const;
  bool Connects(const std::vector<bool>& present) const;

  uint32_t clients = 0;
  uint32_t neighbours = 0;
  uint32_t threshold = 0;
  uint32_t fewest_summed = 0;
};

}  // namespace aggrex::secagg
