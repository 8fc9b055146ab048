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
  // A round file. The inputs are then messages and partials, and it stands in for the spec.
  std::string round;
  bool to_partial = false;            // With a round file: the output is a partial, not a model.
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
  std::string report;  // A file for the report: a page if IsPageName, else JSON.
  std::function<Status(size_t done, size_t total)> progress;
};

// On an error, no file is written or replaced. If the executor has a team, all members call this
// with the same job; the leader gets the result, or the error's message, and the others empty ones.
StatusOr<RoundResult> RunJob(Registry& registry, const Job& job);

}  // namespace aggrex
