// Bytes that must be worked out before they can be read at random. They go to disk, not to memory.
#pragma once

#include <cstdint>
#include <functional>

#include "core/bytes.h"

namespace aggrex::storage {

// `size` bytes that `fill` writes to its sink at the first read; it may read back what it wrote.
// They live in one nameless file in the temporary folder, which all such sources share.
ByteSourcePtr Spooled(int64_t size, std::function<Status(ByteSink&, const ByteSource&)> fill);

}  // namespace aggrex::storage
