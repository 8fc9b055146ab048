// Eigen views of blocks, for stages that would rather write formulas than kernels.
#pragma once

#include <span>

#include "Eigen/Core"
#include "core/client.h"

namespace aggrex {

template <typename T>
auto AsArray(std::span<T> values) {
  using Array = Eigen::Array<std::remove_const_t<T>, Eigen::Dynamic, 1>;
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Array, Array>>(values.data(),
                                                                                values.size());
}

// The client's value with each float block replaced by what `map(in, out)` assigns to `out`. Both
// are arrays of float, or of double for float64 tensors, and `in` is finite.
template <typename Map>
ValuePtr MapFloats(const Client& client, Map map) {
  return MakeValue([client, map](const Block& block, Arena& scratch) {
    auto mapped = [&]<typename T>(std::span<const T> in) {
      auto out = AsArray(scratch.Allocate<T>(in.size()));
      map(AsArray(in), out);
      return View{WorkingType(block.dtype), in.empty() ? nullptr : out.data(), in.size()};
    };
    if (!block.is_float()) return client.Read(block, scratch);
    if (block.dtype == DType::kF64) return mapped(client.ReadDoubles(block, scratch));
    return mapped(client.ReadFloats(block, scratch));
  });
}

}  // namespace aggrex
