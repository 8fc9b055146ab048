// A model in files: which bytes hold which tensor. Formats describe it, and the core reads it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/checkpoint.h"

namespace aggrex {

// Where a tensor's scalars lie, row-major and little-endian.
struct Extent {
  int source = 0;  // Among the model's sources.
  int64_t offset = 0;
  auto operator<=>(const Extent&) const = default;
};

struct StoredTensor {
  TensorType type;
  Extent extent;
};

// Immutable, and shared by the files that are laid out alike.
struct TensorTable {
  // `tensors` come in the file's order. BadInput as for ValueType::Create.
  static StatusOr<std::shared_ptr<const TensorTable>> Create(std::span<const StoredTensor> tensors);
  // What Create was given.
  std::vector<StoredTensor> Tensors() const;

  ValueType type;
  std::vector<Extent> extents;  // By tensor.
  std::vector<int> order;       // The tensors in the file's order.
  // Each group of tensors that are the same bytes under several names, in the file's order.
  std::vector<std::vector<int>> ties;
};
using TensorTablePtr = std::shared_ptr<const TensorTable>;

// The bytes of `source` from `offset` on, which is at most its size.
ByteSourcePtr BytesFrom(ByteSourcePtr source, int64_t offset);

class StoredModel final : public Checkpoint {
 public:
  const ValueType& type() const override { return table->type; }
  Metadata metadata() const override { return text; }
  Status Read(std::span<const Segment> segments, std::byte* out) const override;

  // A source may hold bytes that it must first inflate or rearrange, which its first read does.
  // This does so for all, and lets a caller spread that work over threads.
  void Unpack() const;

  TensorTablePtr table;
  std::vector<ByteSourcePtr> sources;
  Metadata text;
  // What gives the numbers their meaning, such as a LoRA adapter's scale. Clients must agree on it.
  Metadata settings;

  // For a model in a folder: its path, and the name of the file behind each source.
  std::string folder;
  std::vector<std::string> shards;
};
using StoredModelPtr = std::shared_ptr<const StoredModel>;

}  // namespace aggrex
