// Prefetching for kernels that read more rows at once than the processor follows by itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Brings one stretch of every row into the cache, row after row and a few lines to a call. Calls
// that are spread through the arithmetic let it overlap the wait for memory; a burst would stall
// it.
class Lookahead {
 public:
  static constexpr size_t kStep = 256;

  Lookahead() = default;
  // `bytes` is a multiple of kStep. The stretch may lie past the rows' ends.
  Lookahead(std::span<const View> rows, size_t offset, size_t bytes)
      : row_(rows.data()), last_(rows.data() + rows.size()), offset_(offset), bytes_(bytes) {}

  [[gnu::always_inline]] void Fetch() {
    if (next_ == end_) {
      if (row_ == last_) return;
      next_ = reinterpret_cast<uintptr_t>(row_++->data) + offset_;
      end_ = next_ + bytes_;
    }
#pragma GCC unroll 4
    for (size_t line = 0; line < kStep; line += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go past its row.
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + line), 0, 2);
    }
    next_ += kStep;
  }

 private:
  const View* row_ = nullptr;
  const View* last_ = nullptr;
  size_t offset_ = 0;
  size_t bytes_ = 0;
  uintptr_t next_ = 0;
  uintptr_t end_ = 0;
};

}  // namespace aggrex::kernels
