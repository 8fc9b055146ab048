#include "core/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace aggrex {

std::shared_ptr<std::byte[]> AllocateBytes(size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  const bool huge = size >= kHugePage;
  const std::align_val_t alignment{huge ? kHugePage : 64};
  auto* data = static_cast<std::byte*>(operator new(size, alignment));
  if (huge) madvise(data, size, MADV_HUGEPAGE);
  return {data, [alignment](std::byte* bytes) { operator delete(bytes, alignment); }};
}

std::byte* Arena::Take(size_t bytes) {
  if (chunks_.size() <= ++chunk_) chunks_.resize(chunk_ + 1);
  chunks_[chunk_] = {AllocateBytes(bytes + 64), bytes};
  return chunks_[chunk_].data.get();
}

}  // namespace aggrex
