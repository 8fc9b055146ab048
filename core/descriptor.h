// The system's file calls, with statuses for errors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "core/status.h"

namespace aggrex {

// The system's words for errno, such as "No space left on device".
std::string SystemCause();

// Owns a file descriptor, or none if it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

  // Both move all of the bytes or return a Failure, and are thread-safe.
  Status Read(int64_t offset, std::span<std::byte> out) const;
  Status Write(int64_t offset, std::span<const std::byte> data) const;

 private:
  int number_;
};

}  // namespace aggrex
