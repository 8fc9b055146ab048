// Discounts clients that trained from an earlier round's model (Nguyen et al., "Federated Learning
// with Buffered Asynchronous Aggregation").
#include <algorithm>
#include <cmath>
#include <utility>

#include "aggregators/staleness/config.pb.h"
#include "core/plugin.h"
#include "core/wrapper.h"

namespace aggrex {
namespace {

class Staleness final : public Wrapper {
 public:
  Staleness(Builder& builder, ProcessPtr inner, StalenessConfig config)
      : Wrapper(builder.stage(), std::move(inner)),
        config_(std::move(config)),
        stale_(builder.AddSide()),
        oldest_(builder.AddSide(Side::kMax)) {}

  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    for (Client& client : clients) {
      if (config_.has_max_rounds() && client.staleness > config_.max_rounds()) {
        client.Reject(BadInput("it is ", client.staleness, " rounds behind, and max_rounds is ",
                               config_.max_rounds()));
      }
      if (client.staleness == 0) continue;
      client.Note(stale_, 1);
      client.Note(oldest_, client.staleness);
      // Rounding to float32 hides the last bit of pow, which differs between processors.
      const float discount = std::pow(1.0 + client.staleness, -config_.exponent());
      if (config_.normalize()) {
        client.set_weight(client.weight() * discount);
      } else {
        client.Scale(discount);
      }
    }
    if (std::ranges::any_of(clients, &Client::rejected)) return OkStatus();
    return Wrapper::Admit(round, clients);
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    findings.measurements[stage().label] = {
        {"stale_count", static_cast<int64_t>(totals[stale_])},
        {"max_staleness", static_cast<int64_t>(totals[oldest_])}};
    return Wrapper::Update(round, totals, findings);
  }

 private:
  StalenessConfig config_;
  Side stale_;
  Side oldest_;
};

StatusOr<ProcessPtr> MakeStaleness(const StalenessConfig& config, Builder& builder) {
  // The state counts the rounds.
  AGGREX_TRY(builder.Declare({.linear = true,
                              .shift_equivariant = config.normalize(),
                              .needs_deltas = !config.normalize(),
                              .learns = true,
                              .needs_single_clients = true,
                              .takes_partial_clients = true}));
  if (!(config.exponent() >= 0 && config.exponent() <= 4)) {
    return BadUsage("exponent must be from 0 to 4, not ", config.exponent());
  }
  if (config.max_rounds() < 0) {
    return BadUsage("max_rounds must be 0 or more, not ", config.max_rounds());
  }
  if (builder.tensors().size() < builder.model().size()) {
    return BadUsage("it discounts whole clients, so it must stand before route");
  }
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  const std::vector<Traits> after = builder.inner_traits();
  const auto any = [&](bool Traits::* trait) { return std::ranges::any_of(after, trait); };
  if (any(&Traits::hides_clients)) {
    return BadUsage("the server cannot discount clients whose sum is all that it sees");
  }
  if (config.normalize() && !any(&Traits::weighted)) {
    return BadUsage("the reducer takes no weights; normalize=false discounts the updates instead");
  }
  if (!config.normalize() && any(&Traits::encodes)) {
    return BadUsage("with normalize=false it scales decoded updates, so it must follow the codecs");
  }
  return std::make_unique<Staleness>(builder, std::move(inner), config);
}

}  // namespace

AGGREX_PLUGIN("staleness", registrar) {
  registrar.AddStage(Kind::kWrapper, "staleness",
                     "Discounts clients that trained from an earlier round (FedBuff).",
                     MakeStaleness);
}

}  // namespace aggrex
