// Reads a checkpoint as blocks.
#pragma once

#include "core/checkpoint.h"
#include "core/client.h"

namespace aggrex {

// Tensors are matched to `type` by name, and floats may have another precision. With `partial`,
// blocks of tensors that the model lacks read as empty views. Any other difference is BadInput.
StatusOr<ValuePtr> ModelValue(CheckpointPtr model, const ValueType& type, bool partial = false);

}  // namespace aggrex
