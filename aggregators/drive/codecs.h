// The two codecs behind `drive` and `eden`.
#pragma once

#include <algorithm>

#include "core/codec.h"

namespace aggrex {

// For a value y and its code q, the decoded value is S q.
enum class Scaling {
  kUnbiased,       // S = <y, y> / <q, y>
  kMinDistortion,  // S = <q, y> / <q, q>
};

inline double ScaleOf(Scaling scaling, double yy, double qy, double qq) {
  if (qy == 0) return 0;
  return scaling == Scaling::kUnbiased ? yy / qy : qy / qq;
}

inline double SquaredError(double scale, double yy, double qy, double qq) {
  return std::max(yy - scale * (2 * qy - scale * qq), 0.0);
}

// Vargaftik et al., "EDEN" (2022). At one bit it is their "DRIVE" (2021).
CodecPtr MakeEden(double bits, Scaling scaling);

// DRIVE without a rotation: signs, and one scale per tensor.
CodecPtr MakeSigns(Scaling scaling);

}  // namespace aggrex
