// LoRA adapters, whose update is the product of two stored factors.
#pragma once

#include <span>

#include "core/round.h"

namespace aggrex {

// Makes a client bad whose ranks or StoredModel::settings conflict with the base's (null if there
// is none) or else with the majority's. Fails if there is no majority.
Status CheckAdapters(const CheckpointPtr& base, std::span<Input> inputs);

// If the model has LoRA factors, notes in `result` that the product of their means is not the mean
// of their products, and how far apart the two are.
Status NoteAdapterGap(const Pipeline& pipeline, const RoundOptions& options,
                      std::span<const Input> inputs, RoundResult& result);

}  // namespace aggrex
