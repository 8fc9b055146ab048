// Prefetching for kernels that read more rows at once than the processor follows by itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Brings one stretch of every row into the cache, four rows at a time and a line of each to a call.
// Calls that are spread through the arithmetic let it overlap the wait for memory; a burst would
// stall it.
class Lookahead {
 public:
  static constexpr size_t kLine = 64;
  static constexpr ptrdiff_t kRows = 4;
  static constexpr size_t kStep = kRows * kLine;

  Lookahead() = default;
  // `bytes` is a multiple of kLine. The stretch may lie past the rows' ends. Fewer than kRows rows
  // are left to the processor.
  Lookahead(std::span<const View> rows, size_t offset, size_t bytes)
      : past_(rows.data()),
        last_(past_ + (rows.size() < kRows ? 0 : rows.size())),
        bytes_(bytes),
        next_(offset + bytes),
        end_(next_) {}

  [[gnu::always_inline]] void Fetch() {
    if (next_ == end_) {
      if (past_ == last_) return;
      past_ += std::min(kRows, last_ - past_);
      next_ -= bytes_;
    }
#pragma GCC unroll 4
    for (ptrdiff_t k = -kRows; k < 0; ++k) {
      const uintptr_t address = reinterpret_cast<uintptr_t>(past_[k].data) + next_;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go past its row.
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    }
    next_ += kLine;
  }

 private:
  const View* past_ = nullptr;  // Behind the rows that are being fetched.
  const View* last_ = nullptr;
  size_t bytes_ = 0;
  size_t next_ = 0;
  size_t end_ = 0;
};

}  // namespace aggrex::kernels
