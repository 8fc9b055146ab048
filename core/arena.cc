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

#ifdef AGGREX_SANITIZED
// One allocation each, so that AddressSanitizer sees a kernel run past its end.
std::byte* Arena::Take(size_t bytes) {
  if (chunks_.size() <= ++chunk_) chunks_.resize(chunk_ + 1);
  chunks_[chunk_] = {AllocateBytes(bytes + 64), bytes};
  return chunks_[chunk_].data.get();
}
#else
std::byte* Arena::Take(size_t bytes) {
  bytes = (bytes + 63) / 64 * 64 + 64;
  for (; chunk_ < chunks_.size() && used_ + bytes > chunks_[chunk_].size; ++chunk_) used_ = 0;
  if (chunk_ == chunks_.size()) {
    // A small first chunk keeps small rounds from paying for a huge page.
    const size_t size = std::max(bytes, size_t{chunks_.empty() ? 128U << 10 : 4U << 20});
    chunks_.push_back({AllocateBytes(size), size});
  }
  used_ += bytes;
  return chunks_[chunk_].data.get() + used_ - bytes;
}
#endif

}  // namespace aggrex
