// The eight-step form that every aggregator has. docs/architecture.md walks through a round.
#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/client.h"
#include "core/traits.h"

namespace aggrex {

class Executor;
class InteractiveSum;

// What the steps of one round share.
struct RoundContext {
  int64_t number = 1;  // Counts from 1.
  uint64_t seed = 0;
  Executor* executor = nullptr;
  Record parameters;  // From Prepare. Clients see them.

  // The rest exists at the server alone, and the state not where a partial is made.
  Record state;
  // Starts as a copy of `state`, and replaces it if the round succeeds. Admit may put new arrays
  // here for Report to fill.
  Record next_state;
  // What a stage's Admit leaves for its later steps, by Stage::Key. Only Admit changes the map.
  std::map<std::string, std::any> locals;

  // The key of a counter-based generator for one stage and client; `client` is empty for what all
  // clients share. Never for secrets or privacy noise.
  uint64_t RandomKey(std::string_view stage, std::string_view client) const;
};

// One block of the result, before the base is added and it is rounded to its dtype. Report fills
// the span, or points it at as many values in the memory that Zero was given.
struct Aggregate {
  std::span<double> floats;    // For a float block; empty for the others.
  std::span<Int128> integers;  // For an integer or bool block.
  // Set instead of the values to keep the base's block, or zeros if there is no base.
  bool unchanged = false;
};

// The sum so far of one block. Used by one thread at a time.
class Accumulator {
 public:
  virtual ~Accumulator() = default;
  // A hint, before anything else: the sum will get this many clients and be reported, not saved.
  virtual void Expect(size_t /*clients*/) {}
  // Step 5. A client at fault is rejected, not returned: the engine then starts over without it.
  // `scratch` is only good for this call.
  virtual Status Accumulate(std::span<const Client> clients, Arena& scratch) = 0;
  // Step 6. Merge adds what another accumulator of this block saved. Cohort reducers need neither.
  virtual StatusOr<std::string> Save();
  virtual Status Merge(std::string_view saved);
  // Step 7, called once.
  virtual Status Report(Aggregate& out, Arena& scratch) = 0;
};
using AccumulatorPtr = std::unique_ptr<Accumulator>;

// Over the accepted clients.
struct Totals {
  int64_t clients = 0;
  double weight = 0;
  std::vector<Tally> sides;

  double operator[](Side side) const { return sides[side.slot].value(); }
};

// What a round tells its operator.
struct Findings {
  Measurements measurements;
  std::vector<std::string> notes;  // Sentences for the summary and the report.
  // Under differential privacy: what stages measured without noise, for the operator alone.
  std::optional<Measurements> diagnostics;
};

// A stage's place in its pipeline.
struct Stage {
  // The plugin's name, with _2, _3... for repeats. Measurements go under it.
  std::string label;
  // The name of one of the stage's entries in a Record.
  std::string Key(std::string_view name) const { return absl::StrCat(label, "/", name); }
};

// A stage together with the rest of the pipeline. It is immutable, and serves many rounds and
// threads at once.
class Process {
 public:
  virtual ~Process() = default;

  // The consecutive blocks that hold the tensors which reach this stage.
  virtual std::span<const Block> blocks() const = 0;

  // Step 1, at the server: adds the first round's state.
  virtual void Initialize(Record& /*state*/) const {}
  // Step 2, at the server: derives round.parameters from round.state.
  virtual Status Prepare(RoundContext& /*round*/) const { return OkStatus(); }
  // Step 3, at the clients: turns each value into a message, by wrapping it. Clients come in
  // batches only so that passes can share reads; none may affect another.
  virtual Status Work(const RoundContext& /*round*/, std::span<Client> /*clients*/) const {
    return OkStatus();
  }
  // The whole-value part of step 5, at the server: opens messages, and makes any passes that must
  // come before the first block is accumulated. Called once per batch of arrivals, on the machine
  // that sums them. A batch is empty where all clients were summed elsewhere.
  virtual Status Admit(RoundContext& /*round*/, std::span<Client> /*clients*/) const {
    return OkStatus();
  }
  // Step 4, anywhere: an empty accumulator. `memory`, `round` and `block` outlive it.
  virtual AccumulatorPtr Zero(const RoundContext& round, const Block& block,
                              Arena& memory) const = 0;
  // Step 8, at the server, after every block is reported: writes round.next_state and findings.
  virtual Status Update(RoundContext& /*round*/, const Totals& /*totals*/,
                        Findings& /*findings*/) const {
    return OkStatus();
  }

  // For a stage with Traits::interactive: how its sum is masked.
  virtual const InteractiveSum* interactive() const { return nullptr; }
};
using ProcessPtr = std::unique_ptr<const Process>;

}  // namespace aggrex
