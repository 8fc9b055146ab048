// A partial: some of a round's clients, summed but not reported. docs/messages.md specifies it.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/round_file.h"

namespace aggrex {

// BadUsage for a pipeline whose clients cannot be summed in groups.
Status CheckFoldable(const Pipeline& pipeline);

// A round that ends in WritePartial. It takes messages and partials, and needs no state. It needs
// the base only to take models too.
StatusOr<std::unique_ptr<Round>> StartPartial(const RoundFile& file, PipelinePtr pipeline,
                                              RoundOptions options);

// Ends `round`, and returns its lists of clients. `open` gives an empty sink; it is called again
// when a bad client makes the round start over, and the last sink holds the partial.
StatusOr<RoundResult> WritePartial(const RoundFile& file, Round& round,
                                   absl::FunctionRef<StatusOr<ByteSink*>()> open);

// The argument for Round::Add. `name` says where it came from.
StatusOr<Round::Part> OpenPartial(const RoundFile& file, const Pipeline& pipeline,
                                  const std::string& name, ByteSourcePtr partial);

// Adds each of `inputs` to the round as the message or the partial that it is. With a team that
// splits the clients, they are this member's share.
struct NamedBytes {
  std::string name;
  StatusOr<ByteSourcePtr> bytes;
};
Status AddMessagesAndPartials(const RoundFile& file, std::span<const NamedBytes> inputs,
                              Round& round);

}  // namespace aggrex
