#include "core/roster.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/cluster.pb.h"
#include "core/text.h"

namespace aggrex {
namespace {

// Stages have had their say, so the limits on what a client may claim do not hold here.
bool IsSound(const stored::Roster::Accepted& client, const Pipeline& pipeline) {
  return client.weight() >= 0 && std::isfinite(client.weight()) &&
         client.sides_size() == pipeline.sides().size() &&
         std::ranges::none_of(client.sides(), [](double side) { return std::isinf(side); });
}

}  // namespace

Status CheckWeight(double weight) {
  if (weight == 0 || (weight >= kMinWeight && weight <= kMaxWeight)) return OkStatus();
  const char* cause = !std::isfinite(weight) ? "not finite"
                      : weight < 0           ? "negative"
                                             : "outside the limits of 1e-38 and 1e38";
  return BadInput("its weight ", NumberText(weight), " is ", cause);
}

Status RepeatedClient() {
  return BadInput("it is repeated: a client with this id is in the round already");
}

Roster::Roster(const Pipeline& pipeline, BadClients bad_clients)
    : pipeline_(pipeline), bad_clients_(bad_clients), sides_(pipeline.sides().size()) {}

Status Roster::Enroll(const std::string& id, std::optional<double> weight) {
  if (weight && !pipeline_.Any(&Traits::weighted)) {
    return BadUsage(pipeline_.stages().back().stage.label, " takes no weights");
  }
  if (Has(id)) return RepeatedClient();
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
  Entry entry = {{client.id(), client.weight(), client.next_state}};
  for (const Side& side : pipeline_.sides())
    entry.sides.push_back(
        client.side(side.slot).value_or(std::numeric_limits<double>::quiet_NaN()));
  Count(std::move(entry));
}

void Roster::Count(Entry entry) {
  weight_.Add(*entry.client.weight);
  for (const Side& side : pipeline_.sides()) {
    const double value = entry.sides[side.slot];
    if (!std::isnan(value)) sides_[side.slot].Add(side.combine, value);
  }
  const size_t place = places_.at(entry.client.id);
  accepted_[place] = std::move(entry);
}

StatusOr<std::string> Roster::Save() const {
  stored::Roster saved;
  saved.set_weighted(weighted_.value_or(false));
  for (const auto& [place, entry] : accepted_) {
    auto& client = *saved.add_accepted();
    client.set_id(entry.client.id);
    client.set_weight(*entry.client.weight);
    client.mutable_sides()->Assign(entry.sides.begin(), entry.sides.end());
  }
  for (const auto& [id, reason] : rejected_) {
    auto& client = *saved.add_rejected();
    client.set_id(id);
    client.set_reason(reason);
  }
  if (saved.ByteSizeLong() > INT32_MAX) return Failure("the list of clients is larger than 2 GiB");
  return saved.SerializeAsString();
}

Status Roster::Merge(std::string_view saved) {
  stored::Roster other;
  const auto sound = [&](const auto& client) { return IsSound(client, pipeline_); };
  if (!other.ParseFromString(saved) || !std::ranges::all_of(other.accepted(), sound))
    return BadInput("its list of clients is malformed");
  const auto& clients = other.accepted();
  for (auto next = clients.begin(); next != clients.end(); ++next) {
    const Status place = Enroll(next->id(), other.weighted() ? std::optional(1.0) : std::nullopt);
    if (place.ok()) continue;
    std::for_each(clients.begin(), next, [&](const auto& client) { Forget(client.id()); });
    return IsBadInput(place) ? At(place, "client ", Quote(next->id())) : place;
  }
  for (const auto& client : clients)
    Count({{client.id(), client.weight()}, {client.sides().begin(), client.sides().end()}});
  for (const auto& client : other.rejected()) rejected_.push_back({client.id(), client.reason()});
  return OkStatus();
}

StatusOr<Totals> Roster::totals() const {
  if (!accepted_.empty())
    return Totals{static_cast<int64_t>(accepted_.size()), weight_.value(), sides_};
  if (rejected_.empty()) return Failure("the round has no clients");
  return Failure("every client is bad; the first is ", Quote(rejected_[0].id), ": ",
                 rejected_[0].reason);
}

void Roster::MoveListsTo(RoundResult& result) {
  for (auto& [place, entry] : accepted_) result.accepted.push_back(std::move(entry.client));
  result.rejected = std::move(rejected_);
}

}  // namespace aggrex
