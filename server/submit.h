// Sends one client's trained model to the server.
#pragma once

#include <optional>
#include <string>

#include "server/remote.h"

namespace aggrex::net {

// The options of `aggrex submit`; docs/server.md explains them.
struct Submission {
  std::string model;
  std::string client;
  std::optional<double> weight;
  std::string base;
  std::optional<uint64_t> round;
  std::string client_state;
  std::string state_dict;
  std::optional<uint64_t> masked_among;
};

// Counts once, however often the connection breaks.
StatusOr<v1::Receipt> Submit(Registry& registry, const Remote& remote, const Submission& submission,
                             std::shared_ptr<Executor> executor);

}  // namespace aggrex::net
