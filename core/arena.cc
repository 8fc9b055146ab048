#include "core/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>

namespace aggrex {

namespace {

constexpr size_t kHugePage = 2 << 20;

struct DeleteAligned {
  void operator()(std::byte* bytes) const { operator delete(bytes, std::align_val_t{64}); }
};

struct Unmap {
  size_t size;
  void operator()(std::byte* bytes) const { munmap(bytes, size); }
};

// Each round asks for the same large buffers as the last, and clearing new pages for them costs as
// much as the sum. So they are kept, as pages that the system may take back at any time. A size
// that is not in stock empties the stock, which therefore never raises the peak.
class Stock {
 public:
  using Buffer = std::unique_ptr<std::byte[], Unmap>;

  Buffer Take(size_t size) {
    // Nobody waits for the lock, since a forked child may find it held for ever.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      if (const auto kept = buffers_.extract(size)) return std::move(kept.mapped());
      buffers_.clear();
    }
    // Not from the heap, whose memory may be in small pages already.
    const size_t mapped = size + kHugePage;
    void* const start =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    const size_t skip = -reinterpret_cast<uintptr_t>(start) % kHugePage;
    std::byte* const bytes = static_cast<std::byte*>(start) + skip;
    if (skip > 0) munmap(start, skip);
    munmap(bytes + size, kHugePage - skip);
    madvise(bytes, size, MADV_HUGEPAGE);
    return {bytes, Unmap{size}};
  }

  void Put(Buffer buffer, size_t size) {
    madvise(buffer.get(), size, MADV_FREE);
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      buffers_.emplace(size, std::move(buffer));
    }
  }

 private:
  std::mutex mutex_;
  std::multimap<size_t, Buffer> buffers_;
};

}  // namespace

std::shared_ptr<std::byte[]> AllocateBytes(size_t size) {
  if (size < kHugePage)
    return {static_cast<std::byte*>(operator new(size, std::align_val_t{64})), DeleteAligned()};
  static Stock& stock = *new Stock;    // Buffers may outlive static objects.
  size = (size + 4095) / 4096 * 4096;  // MADV_FREE acts on whole pages.
  return {stock.Take(size).release(),
          [size](std::byte* bytes) { stock.Put(Stock::Buffer(bytes, Unmap{size}), size); }};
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
