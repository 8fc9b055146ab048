// Sends a model from the server to all clients through a chain of codecs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/format.h"
#include "core/round.h"

namespace aggrex {

struct BroadcastOptions {
  // Sends the difference from what receivers hold, which the state tracks.
  bool stateful = false;
  std::optional<State> state;  // From the last broadcast; empty before the first.
  // Sends the model exactly, in a message that needs nothing at the receiver.
  bool full = false;
  std::vector<std::string> buffers;
  std::optional<OutputPlan> output;    // How receivers should store the model.
  std::optional<uint64_t> seed;        // Fresh by default.
  std::shared_ptr<Executor> executor;  // Required.
};

struct BroadcastResult {
  int64_t number = 1;  // Counts a state's broadcasts from 1.
  int64_t bytes = 0;
  Findings findings;
  std::optional<State> state;  // For the next stateful broadcast.
};

// `codecs` is a spec without a reducer, which `full` ignores. With `full` and a state, `model` may
// be null: the message then holds what receivers should hold by now, for one that missed a
// broadcast.
StatusOr<BroadcastResult> Broadcast(Registry& registry, std::string_view codecs,
                                    const CheckpointPtr& model, const BroadcastOptions& options,
                                    ByteSink& sink);

// A broadcast at a receiver. Whatever is wrong with the message is BadInput.
class Reception {
 public:
  static StatusOr<Reception> Open(const ByteSourcePtr& message);

  const ValueType& type() const;
  const OutputPlan& output() const;
  // Whether it is a difference from the result of the broadcast before it.
  bool needs_held_model() const;
  // Writes every tensor of type(). Fails, saying how to catch up, if `held` is needed and is null
  // or not that result.
  Status Decode(Registry& registry, const CheckpointPtr& held, std::shared_ptr<Executor> executor,
                Sink& output) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace aggrex
