// Gives tensors their roles and cuts them into blocks.
#pragma once

#include <span>
#include <vector>

#include "core/pipeline.h"

namespace aggrex {

// Appends the blocks of the tensors that reach one reducer. Its integers are counters if
// `beside_floats`.
void AppendBlocks(const ValueType& model, std::span<const int> tensors,
                  const PipelineOptions& options, bool beside_floats, bool additive,
                  std::vector<Block>& blocks);

// No layout of `model` has more blocks.
size_t MostBlocks(const ValueType& model);

}  // namespace aggrex
