// One step of a server optimiser, fused into a single pass.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// With d the aggregated difference (minus the gradient) and m and v the moments:
struct StepRule {
  enum class Kind {
    kScale,     // rate d
    kMomentum,  // m = beta1 m + d; rate m
    kNesterov,  // the same m; rate (d + beta1 m)
    kAdagrad,   // v += d^2; rate d / (sqrt(v) + epsilon)
    kAdam,      // m += (1 - beta1)(d - m); v += (1 - beta2)(d^2 - v); rate m / (sqrt(v) + epsilon)
    kYogi,      // as Adam, but v += (1 - beta2) sign(d^2 - v) d^2
  };
  Kind kind = Kind::kScale;
  double rate = 1;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;

  bool has_first() const { return kind != Kind::kScale && kind != Kind::kAdagrad; }
  bool has_second() const { return kind >= Kind::kAdagrad; }
};

// A run of one moment. Both pointers are null for a moment that the rule lacks.
struct Moment {
  const void* before = nullptr;  // Null in the first step, where all are `initial`.
  void* after = nullptr;
  double initial = 0;
};

// Replaces each difference by its step, in float64. Moments are stored as `dtype`, kF32 or kF64.
// Returns the position of the first step or stored moment that is not finite, or values.size().
size_t Step(const StepRule& rule, std::span<double> values, DType dtype, Moment first,
            Moment second);

}  // namespace aggrex::kernels
