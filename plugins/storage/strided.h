// Tensors that are not stored row-major and little-endian.
#pragma once

#include <cstdint>
#include <vector>

#include "core/bytes.h"
#include "kernels/dtype.h"

namespace aggrex::storage {

struct Strided {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements, and not negative.
  int64_t offset = 0;            // In bytes.
  bool big_endian = false;

  auto operator<=>(const Strided&) const = default;
};

// The strides of a dense tensor whose last (row-major) or first index runs fastest. They wrap for a
// shape past the limits.
std::vector<int64_t> DenseStrides(const std::vector<int64_t>& shape, bool row_major = true);

// Whether the bytes are already as CopyRowMajor would write them.
bool IsRowMajor(const Strided& tensor);

// Writes the tensor, which is not empty, to `out` at `offset`. It takes a few megabytes of memory.
Status CopyRowMajor(const ByteSource& in, const Strided& tensor, ByteSink& out, int64_t offset);

}  // namespace aggrex::storage
