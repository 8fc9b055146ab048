// How each client of a finished round compares with its result.
#pragma once

#include <span>

#include "core/round.h"

namespace aggrex {

// False where the pipeline protects single clients, by noise or by masks.
bool MayShowClients(const Pipeline& pipeline);

// Sets RoundResult::Accepted::agreement, in one more pass over the inputs and the round's `output`.
// Does nothing unless MayShowClients.
Status MeasureAgreement(const RoundSetup& setup, std::span<const Input> inputs,
                        CheckpointPtr output, RoundResult& result);

}  // namespace aggrex
