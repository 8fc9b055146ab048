// Tells whether two machines hold the same model.
#pragma once

#include <cstdint>
#include <vector>

#include "core/checkpoint.h"
#include "core/executor.h"

namespace aggrex {

// A run of a model's bytes. Tensors lie end to end in name order, and a slice ends after 256 KiB
// or where the dtype changes.
struct Slice {
  std::vector<Segment> segments;
  size_t bytes = 0;
};
std::vector<Slice> SlicesOf(const ValueType& type);
inline constexpr size_t kSliceBytes = 256 << 10;

// A hash of the names, types and values of a model's tensors, whatever file they are in. It catches
// mistakes, not forgeries.
StatusOr<uint64_t> Fingerprint(const Checkpoint& model, Executor& executor);

}  // namespace aggrex
