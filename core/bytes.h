// Stored bytes, in a file or in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/status.h"

namespace aggrex {

// Thread-safe.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual int64_t size() const = 0;
  // Fills `out`. A range past size() is BadInput.
  virtual Status Read(int64_t offset, std::span<std::byte> out) const = 0;
};
using ByteSourcePtr = std::shared_ptr<const ByteSource>;

// Thread-safe for ranges that do not overlap. Writing past the end makes it grow.
class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual Status Write(int64_t offset, std::span<const std::byte> data) = 0;
};

// Reads `bytes`, which `owner` keeps alive.
ByteSourcePtr BorrowBytes(std::string_view bytes, std::shared_ptr<const void> owner = nullptr);
ByteSourcePtr OwnBytes(std::string bytes);
// Writes into `bytes`, which must outlive it.
std::unique_ptr<ByteSink> StringSink(std::string& bytes);

inline std::span<const std::byte> AsBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}
inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace aggrex
