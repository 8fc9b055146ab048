// What the server carries from round to round.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/record.h"
#include "core/type.h"

namespace aggrex {

// Cheap to copy. A round never changes the state that it is given.
struct State {
  int64_t rounds = 0;  // How many have succeeded.
  Record record;

  // What wrote it, so that another pipeline or model can be refused.
  std::vector<std::string> stages;
  ValueType type;
  uint64_t layout = 0;  // A hash of the order of tensors in the arrays.

  Status Write(ByteSink& sink) const;
  static StatusOr<State> Read(ByteSourcePtr source);
};

}  // namespace aggrex
