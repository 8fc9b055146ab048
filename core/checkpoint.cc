#include "core/checkpoint.h"

#include <cstring>

#include "core/arena.h"
#include "kernels/convert.h"

namespace aggrex {

MemoryModel::MemoryModel(ValueType type) : type_(std::move(type)) {
  auto padded = [](const TensorType& tensor) { return (tensor.bytes() + 63) / 64 * 64; };
  size_t total = 0;
  for (const TensorType& tensor : type_.tensors()) total += padded(tensor);
  const std::shared_ptr<std::byte[]> memory = AllocateBytes(total);
  owner_ = memory;
  std::byte* next = memory.get();
  for (const TensorType& tensor : type_.tensors()) {
    tensors_.push_back(next);
    next += padded(tensor);
  }
}

MemoryModel::MemoryModel(ValueType type, std::vector<std::byte*> tensors,
                         std::shared_ptr<const void> owner)
    : type_(std::move(type)), tensors_(std::move(tensors)), owner_(std::move(owner)) {}

StatusOr<std::shared_ptr<MemoryModel>> MemoryModel::CopyOf(const Checkpoint& source) {
  auto copy = std::make_shared<MemoryModel>(source.type());
  for (int tensor = 0; tensor < copy->type_.size(); ++tensor) {
    const Segment whole{tensor, 0, static_cast<size_t>(copy->type_[tensor].size())};
    if (whole.size > 0) AGGREX_TRY(source.Read({&whole, 1}, copy->tensors_[tensor]));
  }
  return copy;
}

Status MemoryModel::Read(std::span<const Segment> segments, std::byte* out) const {
  for (const Segment& segment : segments) {
    const size_t width = Width(type_[segment.tensor].dtype);
    std::memcpy(out, tensors_[segment.tensor] + segment.offset * width, segment.size * width);
    out += segment.size * width;
  }
  return OkStatus();
}

Status MemoryModel::Write(std::span<const Segment> segments, const std::byte* data) {
  // A tensor of this many scalars leaves the cache before anyone reads it.
  constexpr int64_t kCold = int64_t{1} << 19;
  for (const Segment& segment : segments) {
    const TensorType& tensor = type_[segment.tensor];
    const size_t width = Width(tensor.dtype);
    std::byte* const to = tensors_[segment.tensor] + segment.offset * width;
    if (tensor.size() >= kCold) {
      kernels::CopyCold(data, segment.size * width, to);
    } else {
      std::memcpy(to, data, segment.size * width);
    }
    data += segment.size * width;
  }
  return OkStatus();
}

}  // namespace aggrex
