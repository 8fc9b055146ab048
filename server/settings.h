// The options of `aggrex serve`; docs/server.md explains them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/spec.h"

namespace aggrex::net {

struct Settings {
  std::string folder;
  std::string model;
  std::string state_dict;
  std::string spec;
  std::string broadcast;
  std::vector<std::string> buffers;
  std::optional<uint64_t> seed;
  std::string executor{kDefaultExecutor};

  size_t clients = 0;
  size_t min_clients = 0;
  std::optional<double> deadline;
  std::optional<uint64_t> rounds;
  double linger = 5;
  bool asynchronous = false;
  std::optional<double> max_weight;

  size_t memory = size_t{1} << 30;
  size_t max_transfers = 32;
  std::optional<uint64_t> max_bytes;
  double stall = 60;
  double max_time = 3600;
};

}  // namespace aggrex::net
