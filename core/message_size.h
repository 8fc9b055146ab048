// The sizes of a message's parts, so that a round in one process can say what would travel.
#pragma once

#include <cstddef>

namespace aggrex {

// A block's dtype and scale, which follow its bytes.
inline constexpr size_t kBlockTrailerBytes = 9;
// The most that one block may take: 16 times its float32 values.
inline constexpr size_t kMaxBlockBytes = 1 << 20;
// The header's fields before the side values and the client's id.
inline constexpr size_t kMessageHeaderBytes = 44;

// With the container's entry for the chunk.
constexpr size_t BlockBytes(size_t payload) { return payload + kBlockTrailerBytes + 8; }
// All but the blocks, with the container's own framing.
constexpr size_t EnvelopeBytes(size_t sides, size_t id) {
  return kMessageHeaderBytes + sides * sizeof(double) + id + 24;
}

}  // namespace aggrex
