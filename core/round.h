// One round at the server: clients in, a new model and state out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/checkpoint.h"
#include "core/pipeline.h"

namespace aggrex {

class Team;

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
  // The round ends in FinishSums, so it needs no base unless it is given models.
  bool sums_only = false;
  // With the executor's team, all members start and finish the round together, and Add the clients
  // that are their own or, for a cohort reducer, all. The leader gets the output and the result.
  Team* team = nullptr;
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
  // Of a client's float tensors, less the base's if there is one.
  struct Agreement {
    double norm = 0;
    double cosine = 0;  // With the same of the result; NaN if either is zero or not finite.
  };
  struct Accepted {
    std::string id;
    std::optional<double> weight;
    std::shared_ptr<const Record> next_state;
    std::optional<Agreement> agreement;  // See MeasureAgreement.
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

  // Clients that were summed elsewhere; see core/partial.h. A part is not a client, so whatever is
  // wrong with it is an error under BadClients::kSkip too. One that is refused leaves no trace.
  struct Part {
    std::string name;
    std::string roster;  // From FinishSums.
    std::function<StatusOr<std::string_view>(const Block&, Arena& scratch)> read;
  };
  Status Add(Part part);

  // Writes every tensor of pipeline.type() to `output`. Called once.
  StatusOr<RoundResult> Finish(Sink& output);
  // Instead of Finish: stops before the report step, and gives a Part's content. The sums come in
  // block order, and again from block 0 if the round starts over. The result only lists clients.
  using SaveSum = absl::FunctionRef<Status(const Block&, std::string_view sum)>;
  StatusOr<RoundResult> FinishSums(SaveSum save, std::string& roster);

  const RoundSetup& setup() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace aggrex
