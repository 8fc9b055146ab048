// Element types, and the view through which kernels read a run of elements.
#pragma once

#include <cstddef>
#include <cstdint>

namespace aggrex {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

// Stored formats hold these numbers, so new types go at the end.
enum class DType : uint8_t {
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kF8E4M3,
  kF8E5M2,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kC64,  // Only in tensor types: blocks and views hold its parts as kF32.
};
inline constexpr int kDTypeCount = static_cast<int>(DType::kC64) + 1;

constexpr bool IsFloat(DType dtype) { return dtype >= DType::kF16; }
constexpr DType ScalarType(DType dtype) { return dtype == DType::kC64 ? DType::kF32 : dtype; }

// The type in which differences and mixed precisions of `dtype` are handed to stages.
constexpr DType WorkingType(DType dtype) {
  if (!IsFloat(dtype)) return DType::kI64;
  return dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

// Bytes per scalar.
constexpr size_t Width(DType dtype) {
  constexpr size_t kWidths[kDTypeCount] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1, 1, 1, 4};
  return kWidths[static_cast<int>(dtype)];
}

// `size` scalars, aligned to their width, that stand for data[i] * scale. It owns nothing.
struct View {
  DType dtype = DType::kF32;
  const void* data = nullptr;
  size_t size = 0;
  double scale = 1;

  template <typename T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
  size_t bytes() const { return size * Width(dtype); }
  View Slice(size_t offset, size_t count) const {
    return {dtype, as<std::byte>() + offset * Width(dtype), count, scale};
  }
};

}  // namespace aggrex
