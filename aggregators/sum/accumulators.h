// The accumulators of sum and mean. All give the same bits in any order and grouping.
#pragma once

#include "core/process.h"

namespace aggrex {

enum class Division {
  kNone,      // A plain sum.
  kByWeight,  // A weighted mean; a total weight of zero is an error.
  kByWeightOrZero,
};

Status ZeroWeightError();

AccumulatorPtr FloatAccumulator(const Block& block, Division division, Arena& memory);
// Exact. A mean is rounded half to even.
AccumulatorPtr IntegerAccumulator(const Block& block, Division division);

}  // namespace aggrex
