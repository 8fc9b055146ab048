// Prefetching for kernels that read more rows at once than the processor follows by itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Keeps the compiler from gathering the prefetches that follow at the start of a loop's body.
[[gnu::always_inline]] inline void KeepInPlace() { asm volatile(""); }

// Brings a stretch of each row in turn into the cache. Four rows are under way, each a quarter of a
// stretch behind the last, since the processor helps only with streams that are running already.
// It drops prefetches that come in a burst, so spread them through the arithmetic.
class Lookahead {
 public:
  static constexpr size_t kLine = 64;
  static constexpr size_t kRows = 4;
  // The most lines in a step, and their bytes.
  static constexpr size_t kLongestStep = 2 * kRows;
  static constexpr size_t kShortestStretch = kLongestStep * kLine;

  // The four streams. A hot loop works on a copy, which stays in registers.
  class Cursor {
   public:
    // Prefetches one line of the present step.
    [[gnu::always_inline]] void Fetch(size_t line) const {
      const uintptr_t address = ends_[line % kRows] + at_ + line / kRows * kLine;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go past its row.
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    }

    // Ends a step of kRows or kLongestStep lines.
    [[gnu::always_inline]] void Step(size_t lines) {
      at_ += lines / kRows * kLine;
      if (at_ >= 0) [[unlikely]]
        Turn();
    }

    // Prefetches a line of each stream.
    [[gnu::always_inline]] void FetchStep() {
#pragma GCC unroll 4
      for (size_t line = 0; line < kRows; ++line) Fetch(line);
      Step(kRows);
    }

   private:
    friend class Lookahead;

    // With no stretch left to start, the streams go over their last quarters again.
    [[gnu::always_inline]] void Turn() {
      const size_t quarter = owner_->quarter_;
      at_ = -quarter;
      if (owner_->left_ == 0) return;
#pragma GCC unroll 4
      for (size_t k = kRows - 1; k > 0; --k) ends_[k] = ends_[k - 1] + quarter;
      ends_[0] = owner_->NextStretch() + quarter;
    }

    Lookahead* owner_ = nullptr;
    uintptr_t ends_[kRows] = {};  // Of the quarters that are being fetched.
    ptrdiff_t at_ = 0;            // From those ends, so it counts up to zero.
  };

  // `stretch` is a multiple of kShortestStretch. The streams start where those of a call for the
  // block before would have left off: on the last three rows and the first, however few there are.
  Lookahead(std::span<const View> rows, size_t offset, size_t stretch)
      : rows_(rows),
        quarter_(stretch / kRows),
        offset_(offset),
        row_((rows.size() - 1) * (kRows - 1) % rows.size()) {
    cursor.owner_ = this;
    while (left_ > 0) cursor.Turn();
  }
  Lookahead(const Lookahead&) = delete;
  Lookahead& operator=(const Lookahead&) = delete;

  // Stretches start at `offset` from now on, until each row has had one. They may lie past the
  // rows' ends.
  void Aim(size_t offset) {
    offset_ = offset;
    left_ = rows_.size() + kRows - 1;
  }

  // Whether a stretch is left to start.
  bool busy() const { return left_ > 0; }

  Cursor cursor;

 private:
  [[gnu::always_inline]] uintptr_t NextStretch() {
    const uintptr_t start = reinterpret_cast<uintptr_t>(rows_[row_].data) + offset_;
    if (++row_ == rows_.size()) row_ = 0;
    --left_;
    return start;
  }

  std::span<const View> rows_;
  size_t quarter_;
  size_t offset_;
  size_t row_;
  size_t left_ = kRows;
};

}  // namespace aggrex::kernels
