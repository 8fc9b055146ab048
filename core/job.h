// A whole round on files, as `aggrex aggregate` runs it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/round.h"

namespace aggrex {

struct Job {
  std::string spec = "mean";  // Chain syntax or @FILE.
  std::vector<std::string> inputs;
  // A round file. The inputs are then messages, and it stands in for the spec.
  std::string round;
  std::vector<std::string> ids;       // By default the paths.
  std::vector<double> weights;        // By default from the files' metadata, or equal.
  std::vector<int64_t> start_rounds;  // See Input::start_round.
  std::string state_dict;             // See ReadOptions.
  bool partial = false;               // Clients may hold only some of the tensors.
  std::string base;
  bool deltas = false;
  std::vector<std::string> buffers;
  std::string state;
  std::optional<uint64_t> seed;
  BadClients bad_clients = BadClients::kFail;
  std::string executor{kDefaultExecutor};
  std::string output;
  std::string report;  // A file for the JSON report.
  std::function<Status(size_t done, size_t total)> progress;
};

// On an error, no file is written or replaced.
StatusOr<RoundResult> RunJob(Registry& registry, const Job& job);

}  // namespace aggrex
