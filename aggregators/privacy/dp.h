// What central and distributed differential privacy share.
#pragma once

#include "aggregators/privacy/ledger.h"
#include "aggregators/privacy/stages.h"
#include "core/norms.h"

namespace aggrex::privacy {

// The largest sensitivity in grid steps: scaled values then fit 32-bit integers.
inline constexpr double kMaxSensitivity = 0x1p30;

// Checks the fields that both configs have, and gives the terms that follow from them.
template <typename Config>
StatusOr<Ledger::Terms> BudgetOf(const Config& config) {
  for (const auto& [name, given] : {std::pair{"noise_multiplier", config.has_noise_multiplier()},
                                    {"clients_per_round", config.has_clients_per_round()},
                                    {"delta", config.has_delta()}}) {
    if (!given) return BadUsage("give ", name, "=: privacy parameters have no defaults");
  }
  if (config.has_clip() && !IsBound(config.clip())) {
    return BadUsage("clip must be from ", kSmallestBound, " to ", kLargestBound);
  }
  if (!(config.noise_multiplier() >= 0 && config.noise_multiplier() <= 1000)) {
    return BadUsage("noise_multiplier must be from 0 to 1000");
  }
  if (!(config.clients_per_round() > 0 && config.clients_per_round() <= 1e9)) {
    return BadUsage("clients_per_round must be positive, and at most 1e9");
  }
  if (!(config.delta() >= 1e-30 && config.delta() < 1)) {
    return BadUsage("delta must be from 1e-30 to below 1; take it well below 1 / population");
  }
  Ledger::Terms terms{.delta = config.delta()};
  if (config.has_max_epsilon()) {
    if (!(config.max_epsilon() > 0)) return BadUsage("max_epsilon must be positive");
    terms.max_epsilon = config.max_epsilon();
  }
  return terms;
}

// Scales each client so that a norm of `clip` becomes `sensitivity`, and none is larger. Returns
// the norms from before. The margin covers the rounding of the norm, the product and a rotation.
inline StatusOr<std::vector<double>> ClipToGrid(const RoundContext& round,
                                                std::span<const Block> blocks,
                                                std::span<Client> clients, double clip,
                                                double sensitivity) {
  constexpr double kMargin = 1 + 0x1p-18;
  AGGREX_TRY(MeasureNorms(*round.executor, blocks, clients, NonFinite::kReject));
  std::vector<double> norms;
  for (Client& client : clients) {
    norms.push_back(client.rejected() ? INFINITY : client.norms->l2);
    client.Scale(sensitivity / std::max(clip, norms.back() * kMargin));
  }
  return norms;
}

inline bool IsNoised(const Block& block) { return block.role == Role::kParameter; }

inline void NoteUnchanged(std::span<const Block> blocks, Findings& findings) {
  if (std::ranges::all_of(blocks, IsNoised)) return;
  findings.notes.emplace_back(
      "Under privacy, integer tensors and running statistics keep the base's values (zero without "
      "a base).");
}

}  // namespace aggrex::privacy
