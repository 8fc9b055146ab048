// What both ends of a round agree on, and the way between models and values that follows from it.
#pragma once

#include <memory>

#include "core/infinities.h"
#include "core/round.h"

namespace aggrex {

class RoundSetup {
 public:
  // Checks that the options suit the pipeline. The caller then fills in the context's number,
  // state and parameters.
  static StatusOr<std::shared_ptr<RoundSetup>> Create(PipelinePtr pipeline, RoundOptions options);

  // The same at the server: also checks the state and runs the prepare step.
  static StatusOr<std::shared_ptr<RoundSetup>> Prepare(PipelinePtr pipeline, const State& state,
                                                       RoundOptions options);

  // The client that stages see: the model, without the reference's infinities, less the base.
  // BadInput if its tensors are not the pipeline's. It must not outlive this object.
  StatusOr<Client> MakeClient(const Input& input) const;

  // Adds the base to a reported block of `clients` clients, rounds it once, and writes it.
  Status Emit(const Block& block, Aggregate& aggregate, size_t clients, Sink& output,
              Arena& scratch) const;

  // Runs the update step. The caller fills in the lists of clients.
  StatusOr<RoundResult> Conclude(const Totals& totals);

  PipelinePtr pipeline;
  RoundOptions options;
  RoundContext context;
  Infinities infinities;

 private:
  RoundSetup() = default;
  // Whether the stages see this block as differences from the base.
  bool Subtracts(const Block& block) const;
  StatusOr<View> ReadBase(const Block& block, Arena& scratch) const;
  StatusOr<View> Difference(const Block& block, View model, Arena& scratch) const;

  ValuePtr base_;
  std::unique_ptr<Executor> watched_executor_;
};

}  // namespace aggrex
