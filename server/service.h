// The server's side of each call, and the limits on transfers.
#pragma once

#include <mutex>
#include <string>

#include "server/coordinator.h"

namespace aggrex::net {

// Thread-safe. An error ends the call, and is what its client hears.
class Service {
 public:
  // Both must outlive it.
  Service(Coordinator& coordinator, const Settings& settings);

  v1::ServerStatus Describe();
  Status Pull(Call& call);
  Status Submit(Call& call);

 private:
  int64_t ByteLimit(const Edition& edition) const;
  StatusOr<v1::Receipt> Contribute(Call& call, v1::Offer& offer);
  StatusOr<v1::Receipt> TakeMessage(Call& call, v1::Offer& offer);
  StatusOr<v1::Receipt> TakeMasked(Call& call, const v1::Offer& offer, const Edition& edition);
  Status Exchange(Call& call, const std::string& client, const Edition& edition,
                  MaskedRound& round);

  Coordinator& coordinator_;
  const Settings& settings_;
  Gate uploads_;
  Gate downloads_;
  std::mutex one_vector_;  // A masked vector is whole in memory while it is added.
};

}  // namespace aggrex::net
