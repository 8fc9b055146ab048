// The server's side of each call, and the limits on transfers.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

#include "server/coordinator.h"

namespace aggrex::net {

// Lets so many transfers run at once, and one for each client. The others wait, and cost no buffer.
class Gate {
 public:
  explicit Gate(size_t width) : width_(width) {}
  // An empty `client` is nobody in particular.
  Status Pass(const Call& call, const std::string& client, absl::FunctionRef<Status()> transfer);
  size_t inside();

 private:
  const size_t width_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::multiset<std::string> inside_;
};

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
