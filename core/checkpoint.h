// Where a model's tensors come from and go to: files, or the caller's memory.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/block.h"
#include "core/status.h"
#include "core/type.h"

namespace aggrex {

using Metadata = std::map<std::string, std::string>;

// A model to read. All methods may be called from several threads at once.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;
  virtual const ValueType& type() const = 0;
  // Text stored beside the tensors, such as "num_examples".
  virtual Metadata metadata() const { return {}; }
  // The whole tensor, where it is in memory, row-major and aligned; else null.
  virtual const std::byte* Data(int /*tensor*/) const { return nullptr; }
  // Writes the segments end to end, each in its tensor's own dtype. BadInput blames the content;
  // any other error fails the round.
  virtual Status Read(std::span<const Segment> segments, std::byte* out) const = 0;
};
using CheckpointPtr = std::shared_ptr<const Checkpoint>;

// A model being written. Segments come from several threads, in any order, and come again if a bad
// client makes the round start over.
class Sink {
 public:
  virtual ~Sink() = default;
  // `data` holds the segments end to end, all of one dtype.
  virtual Status Write(std::span<const Segment> segments, const std::byte* data) = 0;
};

// A model in memory.
class MemoryModel final : public Checkpoint, public Sink {
 public:
  // Owns new, uninitialised tensors.
  explicit MemoryModel(ValueType type);
  // Borrows one pointer per tensor, in the type's order; `owner` keeps them alive.
  MemoryModel(ValueType type, std::vector<std::byte*> tensors, std::shared_ptr<const void> owner);
  static StatusOr<std::shared_ptr<MemoryModel>> CopyOf(const Checkpoint& source);

  const ValueType& type() const override { return type_; }
  const std::byte* Data(int tensor) const override { return tensors_[tensor]; }
  Status Read(std::span<const Segment> segments, std::byte* out) const override;
  Status Write(std::span<const Segment> segments, const std::byte* data) override;

  template <typename T>
  std::span<T> Tensor(int tensor) const {
    return {reinterpret_cast<T*>(tensors_[tensor]), static_cast<size_t>(type_[tensor].size())};
  }

 private:
  ValueType type_;
  std::vector<std::byte*> tensors_;
  std::shared_ptr<const void> owner_;
};

}  // namespace aggrex
