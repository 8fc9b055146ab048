// What follows from all of a round's inputs together: their common type and their weights.
#pragma once

#include <span>
#include <vector>

#include "core/round.h"

namespace aggrex {

// The type that a strict majority of the readable inputs shares, with each float tensor in a
// precision that holds all of theirs. Fails, showing the difference, if there is no majority.
StatusOr<ValueType> MajorityType(std::span<const Input> inputs);

// For clients that hold only some tensors: every tensor that any of them holds.
StatusOr<ValueType> UnionType(std::span<const Input> inputs);
// PipelineOptions::groups for such clients.
std::vector<int> HolderGroups(const ValueType& type, std::span<const Input> inputs);

// If the pipeline takes weights and none are given, uses each model's "num_examples" metadata.
// Fails if only some have it.
Status WeighByMetadata(const Pipeline& pipeline, std::span<Input> inputs);

}  // namespace aggrex
