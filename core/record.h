// Named numbers and arrays: what state and round parameters are made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/arena.h"
#include "kernels/dtype.h"

namespace aggrex {

// A flat array. Copies share the data, so only the step that made an array writes to it.
struct Array {
  DType dtype = DType::kF32;
  size_t size = 0;
  std::shared_ptr<std::byte[]> data;

  static Array Uninitialized(DType dtype, size_t size) {
    return {dtype, size, AllocateBytes(size * Width(dtype))};
  }
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data.get()), size};
  }
};

// All stages share one record; each names its entries with Stage::Key.
struct Record {
  std::map<std::string, double> numbers;
  std::map<std::string, Array> arrays;
};

// A count, a number, a text, a list of client ids, or a number for each client id.
using Measurement = std::variant<int64_t, double, std::string, std::vector<std::string>,
                                 std::map<std::string, double>>;
// By stage label, then by name.
using Measurements = std::map<std::string, std::map<std::string, Measurement>>;

}  // namespace aggrex
