// The framing that state files, round files and messages share. docs/formats.md specifies it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/record.h"

namespace aggrex {

namespace stored {
class Record;
}

struct ContainerKind {
  std::string_view tag;   // Four bytes.
  std::string_view name;  // For messages: "state file".
  uint32_t version;
};

// Writes checksummed chunks in order, and then a header that describes them.
class ContainerWriter {
 public:
  ContainerWriter(const ContainerKind& kind, ByteSink& sink);
  // Returns the chunk's number. A chunk is shorter than 4 GiB.
  StatusOr<size_t> Add(std::span<const std::byte> chunk);
  // Adds the arrays of `record` as chunks, and describes the whole of it in `out`.
  Status AddRecord(const Record& record, stored::Record& out);
  // Returns the size of the whole.
  StatusOr<int64_t> Finish(std::string_view header);

 private:
  ContainerKind kind_;
  ByteSink& sink_;
  int64_t end_;
  std::vector<uint32_t> table_;
};

// Thread-safe. Whatever is wrong with the bytes is BadInput.
class ContainerReader {
 public:
  // Whether `source` starts as one of this kind, in any version.
  static bool Is(const ContainerKind& kind, const ByteSource& source);
  static StatusOr<ContainerReader> Open(const ContainerKind& kind, ByteSourcePtr source);

  const std::string& header() const { return header_; }
  size_t chunks() const { return checksums_.size(); }
  size_t ChunkSize(size_t chunk) const { return offsets_[chunk + 1] - offsets_[chunk]; }
  // Fills `out`, which is ChunkSize long, and verifies it.
  Status Read(size_t chunk, std::span<std::byte> out) const;
  StatusOr<Record> ReadRecord(const stored::Record& description) const;

 private:
  ByteSourcePtr source_;
  std::string header_;
  std::vector<int64_t> offsets_;
  std::vector<uint32_t> checksums_;
};

}  // namespace aggrex
