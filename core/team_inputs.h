// Lets the members of a team vote on a cohort of which each has opened only its share.
#pragma once

#include <span>

#include "core/round.h"
#include "core/team.h"

namespace aggrex {

// Inputs within team.Share are StoredModels or errors. Fills in the others from the members that
// opened them, as StoredModels without sources: they have tensors and metadata, but no values.
Status ShareDescriptions(Team& team, std::span<Input> inputs);

}  // namespace aggrex
