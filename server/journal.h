// What the server remembers of past rounds: enough to tell which round a client trained from, and
// whether its contribution has counted.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/bytes.h"

namespace aggrex::net {

struct Contribution {
  int64_t round = 0;
  int64_t start_round = 0;
  uint64_t token = 0;  // See Offer in service.proto.
};
using Contributions = std::map<std::string, Contribution>;  // By client.

struct Journal {
  static constexpr size_t kRounds = 1024;
  struct Round {
    uint64_t id;
    uint64_t base;  // A fingerprint.
  };

  Status Write(ByteSink& sink) const;
  static StatusOr<Journal> Read(ByteSourcePtr source);

  uint64_t origin = 0;              // The fingerprint of the model that the run began with.
  std::map<int64_t, Round> rounds;  // The latest kRounds.
  Contributions contributions;      // Each client's last in a finished round.
};

}  // namespace aggrex::net
