// One round at the server: clients in, a new model and state out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/checkpoint.h"
#include "core/pipeline.h"

namespace aggrex {

inline constexpr size_t kMaxClients = 4'000'000;
// A weight is zero or lies between these.
inline constexpr double kMinWeight = 1e-38;
inline constexpr double kMaxWeight = 1e38;

// BadInput for any other weight.
Status CheckWeight(double weight);

enum class BadClients { kFail, kSkip };

struct RoundOptions {
  // The model that the clients started from. With it the output is the new model.
  CheckpointPtr base;
  // Without a base: a model whose infinities every client must share.
  CheckpointPtr like;
  // The inputs are differences already.
  bool deltas = false;
  std::optional<uint64_t> seed;  // Fresh by default.
  BadClients bad_clients = BadClients::kFail;
  // How many bytes of the clients given to Take a cohort reducer may keep in memory.
  size_t memory_budget = size_t{256} << 20;
  std::shared_ptr<Executor> executor;  // Required; see MakeExecutor.
  // Called before each task, from any thread, with the tasks begun and the total of the current
  // pass. An error ends the round with that error.
  std::function<Status(size_t done, size_t total)> progress;
};

struct Input {
  std::string id;
  // An error here counts as the client's own, so that one which could not be opened is reported.
  StatusOr<CheckpointPtr> model;
  std::optional<double> weight;  // All of a round's clients have one, or none does.
  // The client's own, for stages that keep one: empty in its first round, null to keep nothing.
  std::shared_ptr<const Record> state;
  std::optional<int64_t> start_round;  // The round whose base it trained from; by default this.
};

struct RoundResult {
  struct Accepted {
    std::string id;
    std::optional<double> weight;
    std::shared_ptr<const Record> next_state;
  };
  struct Rejected {
    std::string id;
    std::string reason;
  };

  int64_t round = 0;
  std::string spec;
  uint64_t seed = 0;
  std::optional<double> total_weight;
  std::vector<Accepted> accepted;  // In the order of arrival.
  std::vector<Rejected> rejected;
  Findings findings;
  State state;  // For the next round.
};

class RoundSetup;

// Add and Take may be called from several threads. Under BadClients::kFail they, or Finish, return
// BadInput naming the client, the tensor and the cause; a client refused by Add or Take leaves no
// trace, and the round may go on.
class Round {
 public:
  // Checks the options and the state, and runs the prepare step.
  static StatusOr<std::unique_ptr<Round>> Start(PipelinePtr pipeline, const State& state,
                                                RoundOptions options);
  explicit Round(std::shared_ptr<RoundSetup> setup);
  ~Round();

  // Adds a client that is read in Finish, and must stay unchanged until then. Nothing is copied.
  Status Add(Input input);
  // Reads and checks a client now, so that the caller may reuse its memory on return.
  Status Take(Input input);

  // The same for a client whose work step ran elsewhere. `open` gives its message, as a new Client
  // each time that it is called.
  struct Delivery {
    std::string id;
    std::optional<double> weight;
    std::function<StatusOr<Client>()> open;
    std::optional<int64_t> start_round;
  };
  Status Add(Delivery delivery);
  Status Take(Delivery delivery);

  // Writes every tensor of pipeline.type() to `output`. Called once.
  StatusOr<RoundResult> Finish(Sink& output);

  const RoundSetup& setup() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace aggrex
