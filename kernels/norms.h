// The norms of one block, with the same bits on every target.
#pragma once

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Float64 values whose squares would overflow or vanish are first multiplied by 2^-kNormShift or
// 2^kNormShift.
inline constexpr int kNormShift = 600;

struct BlockNorms {
  double magnitudes = 0;  // The sum of absolute values, after the shift.
  double squares = 0;     // The sum of squares, after the shift.
  double largest = 0;     // Infinite if any value is not finite; the sums are then meaningless.
  int shifted = 0;        // 1 if the values were large and were shifted down, -1 if up.
};

// Leaves the view's scale aside.
BlockNorms NormsOf(View view);

}  // namespace aggrex::kernels
