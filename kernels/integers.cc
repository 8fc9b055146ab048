// The integer half of convert.h.
#include <algorithm>
#include <limits>

#include "kernels/convert.h"

namespace aggrex::kernels {
namespace {

template <typename Visit>
auto VisitInteger(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kI8:
      return visit(int8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kU64:
      return visit(uint64_t{});
    case DType::kI64:
      return visit(int64_t{});
    default:
      return visit(uint8_t{});
  }
}

}  // namespace

void ToInt128(View in, Int128* out) {
  if (in.dtype == DType::kBool) {
    std::transform(in.as<uint8_t>(), in.as<uint8_t>() + in.size, out,
                   [](uint8_t b) { return b != 0; });
    return;
  }
  VisitInteger(in.dtype, [&]<typename T>(T) { std::copy_n(in.as<T>(), in.size, out); });
}

size_t NarrowTo(DType dtype, const Int128* in, size_t size, void* out) {
  return VisitInteger(dtype, [&]<typename T>(T) {
    const Int128 highest = dtype == DType::kBool ? 1 : std::numeric_limits<T>::max();
    for (size_t i = 0; i < size; ++i) {
      if (in[i] < std::numeric_limits<T>::min() || in[i] > highest) return i;
      static_cast<T*>(out)[i] = static_cast<T>(in[i]);
    }
    return size;
  });
}

}  // namespace aggrex::kernels
