// What a client of split rounds keeps from one message to the next, such as a residual.
#pragma once

#include <memory>
#include <string>

#include "core/round_file.h"

namespace aggrex {

// Gives Input::state for `round`; `stored` is null before the client's first message. State that
// another client or model wrote is BadInput. A round that is encoded again starts from where it did
// the first time, since only one of its messages can count.
StatusOr<std::shared_ptr<const Record>> ReadClientState(const RoundFile& round,
                                                        const Pipeline& pipeline,
                                                        const std::string& client,
                                                        ByteSourcePtr stored);

// `before` is what ReadClientState gave, and `after` is SentMessage::next_state.
Status WriteClientState(const RoundFile& round, const Pipeline& pipeline, const std::string& client,
                        const Record& before, const Record& after, ByteSink& sink);

}  // namespace aggrex
