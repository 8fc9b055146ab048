// Finds where the members of a zip archive lie, so that stored ones can be read in place.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/bytes.h"

namespace aggrex::storage {

// A run of bytes within a file, which may be compressed.
struct Member {
  int64_t offset = 0;
  int64_t size = 0;
  int64_t deflated_size = 0;  // Zero if the bytes are stored as they are.
  uint32_t checksum = 0;
};

// Not thread-safe. Whatever is wrong with the archive is BadInput.
class ZipReader {
 public:
  static StatusOr<ZipReader> Open(ByteSourcePtr file);

  // The archive's bytes, which are quick to read near the member that was located last.
  const ByteSource& file() const;
  size_t size() const;
  std::string_view Name(size_t index) const;
  std::optional<size_t> Find(const std::string& name) const;
  StatusOr<Member> Locate(size_t index) const;

 private:
  struct Archive;
  std::shared_ptr<Archive> archive_;
};

// Hands the first `count` bytes of a deflated member to `take`, piece by piece. If that is all of
// it, its checksum is verified.
Status Inflate(const ByteSource& file, const Member& member, int64_t count,
               absl::FunctionRef<Status(int64_t offset, std::span<const std::byte>)> take);

// The first `count` bytes of a member, or all of a shorter one, up to kMaxHeaderBytes.
StatusOr<std::string> ReadFront(const ByteSource& file, const Member& member, int64_t count);

}  // namespace aggrex::storage
