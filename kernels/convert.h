// Conversions between stored elements and the types that arithmetic uses. Only ToFloat, ToDouble
// and RoundTo take the 8-bit floats.
#pragma once

#include <cstddef>

#include "kernels/dtype.h"

namespace aggrex::kernels {

// Writes the floats of `in` times its scale, and returns whether all are finite. With scale 1 the
// values are exact, unless float64 is narrowed.
bool ToFloat(View in, float* out);
bool ToDouble(View in, double* out);

// Writes the integers or bools of `in`. Integer views have scale 1.
void ToInt128(View in, Int128* out);

// The position of the first NaN or infinity among the floats of `in`, or in.size.
size_t FindNonFinite(View in);

// The same, while it copies `in` to `out`, which is 64-byte aligned and has room for whole lines.
// A `cold` copy goes around the cache, for values that will not be read again soon.
size_t FindNonFiniteAndCopy(View in, void* out, bool cold);

// Copies bytes around the cache, at any alignment.
void CopyCold(const std::byte* in, size_t size, std::byte* out);

// Writes a - b in WorkingType(a.dtype). Both are float views of one working type, with scale 1.
void Subtract(View a, View b, void* out);

// Adds the floats of `base`, whose scale is 1, to `sums`.
void AddTo(View base, double* sums);

// Rounds once, to nearest even, into `dtype`. Returns the position of the first result that is not
// finite there, or `size`.
size_t RoundTo(DType dtype, const double* in, size_t size, void* out);

// Stores integers as `dtype`. Returns the position of the first that does not fit, or `size`.
size_t NarrowTo(DType dtype, const Int128* in, size_t size, void* out);

}  // namespace aggrex::kernels
