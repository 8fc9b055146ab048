// Finds where the largest magnitudes of each tensor end, without holding the tensor.
#pragma once

#include <map>
#include <span>

#include "core/codec.h"

namespace aggrex {

// A segment keeps `count` values of at least `magnitude`; of those that equal it, the first.
struct Cut {
  float magnitude = 0;
  size_t count = 0;
};

// How many of a tensor's `size` values to keep.
size_t KeptOf(double fraction, int64_t size);

// By block index and tensor.
using Cuts = std::map<std::pair<int, int>, Cut>;

// The cuts of the tensors that lie in more than one block.
StatusOr<Cuts> FindCuts(double fraction, std::span<const Block* const> blocks, Codec::Reader read,
                        Executor& executor);

}  // namespace aggrex
