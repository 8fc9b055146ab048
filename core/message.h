// What a client sends in a split round. docs/messages.md specifies it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/round_file.h"

namespace aggrex {

// BadUsage for a pipeline that takes several exchanges, which one message cannot stand for.
Status CheckOneMessage(const Pipeline& pipeline);

struct SentMessage {
  int64_t bytes = 0;
  // For the client's next Input::state; null if the pipeline keeps nothing at clients.
  std::shared_ptr<const Record> next_state;
};

// At a client, with the setup that round.Join gave. Without a weight, a pipeline that takes weights
// uses the model's "num_examples" metadata if it has any. After an error, `sink` holds no message.
StatusOr<SentMessage> WriteMessage(const RoundFile& round, const RoundSetup& setup, Input input,
                                   ByteSink& sink);

// At the server: the argument for Add or Take of the Round that round.Resume gave. Whatever is
// wrong with the message shows there, as the client's fault. `name` says where it came from, and
// stands in for an id that cannot be read.
Round::Delivery OpenMessage(const RoundFile& round, PipelinePtr pipeline, const std::string& name,
                            StatusOr<ByteSourcePtr> message);

}  // namespace aggrex
