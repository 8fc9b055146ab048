#include "core/fingerprint.h"

#include <algorithm>

#include "xxhash.h"

namespace aggrex {

std::vector<Slice> SlicesOf(const ValueType& type) {
  std::vector<Slice> slices;
  for (int tensor = 0; tensor < type.size(); ++tensor) {
    const DType dtype = type[tensor].dtype;
    for (int64_t offset = 0, size = type[tensor].size(); offset < size;) {
      if (slices.empty() || slices.back().bytes == kSliceBytes ||
          type[slices.back().segments[0].tensor].dtype != dtype) {
        slices.emplace_back();
      }
      Slice& slice = slices.back();
      const size_t count =
          std::min<size_t>(size - offset, (kSliceBytes - slice.bytes) / Width(dtype));
      slice.segments.push_back({tensor, offset, count});
      slice.bytes += count * Width(dtype);
      offset += count;
    }
  }
  return slices;
}

StatusOr<uint64_t> Fingerprint(const Checkpoint& model, Executor& executor) {
  const std::vector<Slice> slices = SlicesOf(model.type());
  std::vector<uint64_t> hashes(slices.size());
  AGGREX_TRY(executor.ForEach(slices.size(), [&](size_t i, Arena& scratch) {
    const std::span<std::byte> bytes = scratch.Allocate<std::byte>(slices[i].bytes);
    AGGREX_TRY(model.Read(slices[i].segments, bytes.data()));
    hashes[i] = XXH3_64bits(bytes.data(), bytes.size());
    return OkStatus();
  }));
  const std::string type = model.type().Serialize();
  hashes.push_back(XXH3_64bits(type.data(), type.size()));
  return XXH3_64bits(hashes.data(), hashes.size() * sizeof(uint64_t));
}

}  // namespace aggrex
