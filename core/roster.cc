#include "core/roster.h"

#include <cmath>

#include "core/text.h"

namespace aggrex {

Status CheckWeight(double weight) {
  if (weight == 0 || (weight >= kMinWeight && weight <= kMaxWeight)) return OkStatus();
  const char* cause = !std::isfinite(weight) ? "not finite"
                      : weight < 0           ? "negative"
                                             : "outside the limits of 1e-38 and 1e38";
  return BadInput("its weight ", NumberText(weight), " is ", cause);
}

Roster::Roster(const Pipeline& pipeline, BadClients bad_clients)
    : pipeline_(pipeline), bad_clients_(bad_clients), sides_(pipeline.sides().size()) {}

Status Roster::Enroll(const std::string& id, std::optional<double> weight) {
  if (weight && !pipeline_.Any(&Traits::weighted)) {
    return BadUsage(pipeline_.stages().back().stage.label, " takes no weights");
  }
  if (Has(id)) return BadInput("it is repeated: a client with this id is in the round already");
  if (weight) AGGREX_TRY(CheckWeight(*weight));
  if (places_.size() == kMaxClients)
    return Failure("a round takes at most ", kMaxClients, " clients");
  if (places_.empty()) weighted_ = weight.has_value();
  if (weighted_ != weight.has_value()) {
    return Failure("client ", Quote(id), weight ? " has a weight" : " has no weight",
                   ", unlike client ", Quote(places_.begin()->first),
                   "; give all of them one, or none");
  }
  places_[id] = arrivals_++;
  return OkStatus();
}

Status Roster::Refuse(const std::string& id, const Status& cause) {
  if (!IsBadInput(cause) || bad_clients_ == BadClients::kFail)
    return At(cause, "client ", Quote(id));
  rejected_.push_back({id, std::string(cause.message())});
  return OkStatus();
}

Status Roster::Expel(const Client& client) {
  Forget(client.id());
  return Refuse(client.id(), client.verdict());
}

void Roster::Accept(const Client& client) {
  accepted_[places_.at(client.id())] = {client.id(), client.weight(), client.next_state};
  weight_.Add(client.weight());
  for (const Side& side : pipeline_.sides()) {
    if (const auto value = client.side(side.slot)) sides_[side.slot].Add(side.combine, *value);
  }
}

StatusOr<Totals> Roster::totals() const {
  if (!accepted_.empty())
    return Totals{static_cast<int64_t>(accepted_.size()), weight_.value(), sides_};
  if (rejected_.empty()) return Failure("the round has no clients");
  return Failure("every client is bad; the first is ", Quote(rejected_[0].id), ": ",
                 rejected_[0].reason);
}

void Roster::MoveListsTo(RoundResult& result) {
  for (auto& [place, client] : accepted_) result.accepted.push_back(std::move(client));
  result.rejected = std::move(rejected_);
}

}  // namespace aggrex
