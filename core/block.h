// Blocks: the cache-sized pieces in which every step of a round works.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/type.h"

namespace aggrex {

inline constexpr size_t kBlockSize = 16384;

enum class Role : uint8_t {
  kParameter,  // What stages act on: floats, or integers where a reducer gets nothing else.
  kStatistic,  // Running statistics: they count toward norms, but skip codecs and server steps.
  kCounter,    // Integers and bools beside floats: they go around the float stages.
};

// A run of one tensor's scalars, in row-major order.
struct Segment {
  int tensor = 0;
  int64_t offset = 0;
  size_t size = 0;
};

// The tensors that reach one reducer with the same role and dtype are laid end to end, in name
// order, and cut every kBlockSize scalars. So a block may hold many small tensors.
struct Block {
  int index = 0;              // Among all blocks of the pipeline.
  int64_t position = 0;       // The number of scalars in the blocks before this one.
  size_t size = 0;            // From 1 to kBlockSize.
  DType dtype = DType::kF32;  // The scalar type of the output.
  Role role = Role::kParameter;
  // The reducer adds clients up here, where others find a value in their midst.
  bool additive = false;
  std::vector<Segment> segments;
  ValueType model;  // What Segment::tensor counts in.

  bool is_float() const { return IsFloat(dtype); }
  // "tensor 'NAME'" for the block's i-th scalar, for messages.
  std::string TensorAt(size_t i) const;
};

}  // namespace aggrex
