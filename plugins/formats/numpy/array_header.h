// The header of a .npy array, as numpy.lib.format specifies it.
#pragma once

#include <string>

#include "core/type.h"
#include "plugins/storage/strided.h"
#include "plugins/storage/zip_reader.h"

namespace aggrex::numpy {

// Describes the array that fills `member`; its offset is the header's size.
StatusOr<storage::Strided> ReadArrayHeader(const ByteSource& file, const storage::Member& member);

// For a row-major, little-endian array. BadUsage for a dtype that NumPy lacks.
StatusOr<std::string> ArrayHeader(const TensorType& type);

}  // namespace aggrex::numpy
