// The JSON header of a safetensors file.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/stored_model.h"

namespace aggrex::safetensors {

struct Header {
  TensorTablePtr table;    // Offsets count from the header's end.
  int64_t data_bytes = 0;  // The tensors fill these without gaps or overlaps.
  Metadata metadata;
};

// BadInput for whatever the safetensors library would refuse, and for a dtype that aggrex lacks.
StatusOr<Header> ParseHeader(std::string_view json);

// Padded so that the data that follows the header is aligned. Fails for text that is not UTF-8.
StatusOr<std::string> HeaderText(std::span<const StoredTensor> tensors, const Metadata& metadata);

}  // namespace aggrex::safetensors
