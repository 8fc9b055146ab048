#include "core/layout.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_split.h"
#include "core/text.h"

namespace aggrex {
namespace {

bool IsStatistic(const std::string& name, const std::vector<std::string>& buffers) {
  constexpr std::string_view kLeaves[] = {"running_mean", "running_var", "moving_mean",
                                          "moving_variance"};
  // Keras ends its names in ":0".
  for (const std::string_view part : absl::StrSplit(name, absl::ByAnyChar("./:"))) {
    if (part == "batch_stats" || std::ranges::contains(kLeaves, part)) return true;
  }
  return std::ranges::any_of(buffers,
                             [&](const std::string& glob) { return GlobMatches(glob, name); });
}

}  // namespace

void AppendBlocks(const ValueType& model, std::span<const int> tensors,
                  const PipelineOptions& options, bool beside_floats, bool additive,
                  std::vector<Block>& blocks) {
  std::map<std::tuple<Role, DType, int>, std::vector<int>> runs;
  for (const int tensor : tensors) {
    const TensorType& type = model[tensor];
    Role role = beside_floats ? Role::kCounter : Role::kParameter;
    if (IsFloat(type.dtype))
      role = IsStatistic(type.name, options.buffers) ? Role::kStatistic : Role::kParameter;
    runs[{role, ScalarType(type.dtype), options.groups.empty() ? 0 : options.groups[tensor]}]
        .push_back(tensor);
  }
  for (const auto& [key, run] : runs) {
    size_t room = 0;
    for (const int tensor : run) {
      for (int64_t offset = 0, size = model[tensor].size(); offset < size;) {
        if (room == 0) {
          const int64_t position = blocks.empty() ? 0 : blocks.back().position + blocks.back().size;
          blocks.push_back({.index = static_cast<int>(blocks.size()),
                            .position = position,
                            .dtype = std::get<DType>(key),
                            .role = std::get<Role>(key),
                            .additive = additive,
                            .model = model});
          room = kBlockSize;
        }
        const size_t taken = std::min<int64_t>(room, size - offset);
        blocks.back().segments.push_back({tensor, offset, taken});
        blocks.back().size += taken;
        offset += taken;
        room -= taken;
      }
    }
  }
}

size_t MostBlocks(const ValueType& model) {
  size_t blocks = 0;
  for (const TensorType& tensor : model.tensors())
    blocks += (tensor.size() + kBlockSize - 1) / kBlockSize;
  return blocks;
}

}  // namespace aggrex
