// Fetches the server's model.
#pragma once

#include <string>

#include "server/remote.h"

namespace aggrex::net {

// Both wait for `round` or a later one.

struct Pulled {
  int64_t round = 0;  // The round that the model is the base of.
  v1::Model::Form form = v1::Model::WHOLE;
};
// Replaces `output`. If it holds the server's last base or this one, less needs to travel.
StatusOr<Pulled> Pull(Registry& registry, const Remote& remote, int64_t round,
                      const std::string& output, const std::shared_ptr<Executor>& executor);

struct Fetched {
  RoundFile round;
  CheckpointPtr model;  // In memory.
};
StatusOr<Fetched> Fetch(const Remote& remote, int64_t round);

}  // namespace aggrex::net
