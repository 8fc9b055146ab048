// Writes an uncompressed zip archive whose tensors arrive in pieces, in any order.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/format.h"

namespace aggrex::storage {

// The content is `front`, and then the bytes of `tensor` if there is one.
struct NewMember {
  std::string name;
  std::string front;
  std::optional<int> tensor;
};

// Adds the archive to the writer's files. Each member's content starts at a multiple of 64 bytes.
Status CreateZip(const std::string& path, const ValueType& type, std::vector<NewMember> members,
                 ModelWriter& writer);

// Appends `value` in as many bytes as its type has, little-endian.
template <typename T>
void AppendBytes(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace aggrex::storage
