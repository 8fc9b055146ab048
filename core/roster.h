// Who is in a round: the checks on ids and weights, and the lists that the report shows.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/round.h"

namespace aggrex {

// Why a client is bad whose id is in the round already.
Status RepeatedClient();

// Not thread-safe.
class Roster {
 public:
  Roster(const Pipeline& pipeline, BadClients bad_clients);

  // Gives the client its place. BadInput if its id or weight is bad, which the caller then passes
  // to Refuse.
  Status Enroll(const std::string& id, std::optional<double> weight);
  bool Has(const std::string& id) const { return places_.contains(id); }

  // Lists a bad client where those are skipped; otherwise returns `cause`, naming the client.
  Status Refuse(const std::string& id, const Status& cause);
  // The same for an enrolled client that was rejected, whose id becomes free again.
  Status Expel(const Client& client);
  // Frees the id of an enrolled client.
  void Forget(const std::string& id) { places_.erase(id); }

  // Counts an enrolled client whose blocks have all been read.
  void Accept(const Client& client);

  size_t accepted() const { return accepted_.size(); }

  // The accepted and rejected clients, as a stored::Roster.
  StatusOr<std::string> Save() const;
  // Adds saved clients after those that are here. On an error nothing changes.
  Status Merge(std::string_view saved);

  // Fails if no client was accepted.
  StatusOr<Totals> totals() const;
  void MoveListsTo(RoundResult& result);

 private:
  struct Entry {
    RoundResult::Accepted client;
    std::vector<double> sides;  // NaN where none was reported.
  };
  void Count(Entry entry);

  const Pipeline& pipeline_;
  BadClients bad_clients_;
  std::optional<bool> weighted_;
  std::map<std::string, size_t> places_;
  size_t arrivals_ = 0;
  std::map<size_t, Entry> accepted_;
  std::vector<RoundResult::Rejected> rejected_;
  kernels::ScalarSum weight_;
  std::vector<Tally> sides_;
};

}  // namespace aggrex
