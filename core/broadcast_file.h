// The bytes of a broadcast: a body, the round file that describes it, and a footer.
#pragma once

#include <cstdint>

#include "core/round_file.h"

namespace aggrex {

struct BroadcastFile {
  static StatusOr<BroadcastFile> Read(const ByteSourcePtr& source);
  // Completes a sink that holds a body of `size` bytes, and returns the size of the whole.
  static StatusOr<int64_t> Finish(const RoundFile& round, int64_t size, ByteSink& sink);

  // With an empty spec, the body is an exact model; else it is the message of a single client.
  RoundFile round;
  ByteSourcePtr body;
};

// Returns the size.
StatusOr<int64_t> WriteExactModel(const Checkpoint& model, ByteSink& sink);
Status ReadExactModel(ByteSourcePtr source, const ValueType& type, Executor& executor,
                      Sink& output);

}  // namespace aggrex
