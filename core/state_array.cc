#include "core/state_array.h"

#include <utility>

#include "core/text.h"

namespace aggrex {

StateArray::StateArray(std::string key, std::span<const Block> blocks)
    : key_(std::move(key)), first_block_(blocks.empty() ? 0 : blocks[0].index) {
  for (const Block& block : blocks) {
    offsets_.push_back(size_);
    if (!Covers(block)) continue;
    size_ += block.size;
    if (block.dtype == DType::kF64) dtype_ = DType::kF64;
  }
}

Status StateArray::Renew(RoundContext& round) const {
  const auto old = round.state.arrays.find(key_);
  const bool has_old = old != round.state.arrays.end();
  if (has_old && (old->second.dtype != dtype_ || old->second.size != size_)) {
    return Failure("the state's ", Quote(key_), " has ", old->second.size, " ",
                   DTypeName(old->second.dtype), " values, but this model needs ", size_, " ",
                   DTypeName(dtype_));
  }
  Array& next = round.next_state.arrays[key_];
  if (!next.data || (has_old && next.data == old->second.data)) {
    next = Array::Uninitialized(dtype_, size_);
  }
  return OkStatus();
}

std::byte* StateArray::Find(const Record& record, const Block& block) const {
  const auto found = record.arrays.find(key_);
  if (found == record.arrays.end()) return nullptr;
  return found->second.data.get() + offsets_[block.index - first_block_] * Width(dtype_);
}

View StateArray::Before(const RoundContext& round, const Block& block) const {
  const std::byte* data = Find(round.state, block);
  return {dtype_, data, data ? block.size : 0};
}

void* StateArray::After(const RoundContext& round, const Block& block) const {
  return Find(round.next_state, block);
}

}  // namespace aggrex
