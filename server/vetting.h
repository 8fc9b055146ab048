// Decides whether a message may enter a round, before it is acknowledged.
#pragma once

#include "core/round_setup.h"

namespace aggrex::net {

// Reads all of the message as the round would, and touches no sum. BadInput if it would make its
// client bad, or would on its own give a result that the model's dtypes cannot hold. Thread-safe.
Status Vet(const RoundSetup& setup, const Round::Delivery& delivery);

}  // namespace aggrex::net
