// What the readers of several formats need.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/bytes.h"
#include "kernels/dtype.h"

namespace aggrex {

// Bytes per element as files count them: a complex number is one element.
constexpr int64_t ElementBytes(DType dtype) {
  return Width(dtype) * (dtype == DType::kC64 ? 2 : 1);
}

// BadInput past kMaxTensors, so that a reader stops before it has gathered them all.
Status CheckTensorCount(size_t count);

// The first bytes of a file, or all of a short one: enough to tell formats apart.
StatusOr<std::string> ReadStart(const ByteSource& file);

// The error for a file that starts with `start` and is not a `kind`. It says what it is instead.
Status NotA(std::string_view kind, std::string_view start);

// Reads a header whose size the file itself states: at most kMaxHeaderBytes, and within the file.
StatusOr<std::string> ReadHeader(const ByteSource& file, int64_t offset, uint64_t size);

}  // namespace aggrex
