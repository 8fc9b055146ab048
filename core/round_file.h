// A round that is announced to clients in other processes. docs/messages.md specifies the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/format.h"
#include "core/round_setup.h"

namespace aggrex {

// All that a client needs besides the base, and nothing that only the server may know.
struct RoundFile {
  // At the server: runs the prepare step. The options' base or like, deltas and seed are recorded.
  static StatusOr<RoundFile> Prepare(const PipelinePtr& pipeline, const State& state,
                                     const RoundOptions& options);

  Status Write(ByteSink& sink) const;
  static StatusOr<RoundFile> Read(ByteSourcePtr source);

  // The cost follows `type`, so a client first checks its model with CheckModel.
  StatusOr<PipelinePtr> BuildPipeline(Registry& registry) const;
  Status CheckModel(const Checkpoint& model) const;

  // At a client. Of the options, like, deltas and seed are ignored. Fails for another base.
  StatusOr<std::shared_ptr<RoundSetup>> Join(PipelinePtr pipeline, RoundOptions options) const;
  // The same at the server, which must have the state that it prepared the round with.
  StatusOr<std::unique_ptr<Round>> Resume(PipelinePtr pipeline, const State& state,
                                          RoundOptions options) const;

  uint64_t id = 0;  // Fresh for each Prepare, whatever the seed.
  int64_t number = 1;
  uint64_t seed = 0;
  std::string spec;
  ValueType type;
  std::vector<std::string> buffers;
  bool deltas = false;
  std::optional<uint64_t> base_fingerprint;
  Record parameters;
  Infinities infinities;
  // For a result that goes into a file: the names of tied tensors, their order, and metadata.
  OutputPlan output;
};

}  // namespace aggrex
