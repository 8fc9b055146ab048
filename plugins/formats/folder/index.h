// The JSON files of a model folder. Errors are BadInput.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/checkpoint.h"

namespace aggrex::folder {

// The shard that holds each tensor.
using WeightMap = std::map<std::string, std::string>;

StatusOr<WeightMap> ParseIndex(std::string_view json);
std::string IndexText(const WeightMap& shards, int64_t total_bytes);

// What in a PEFT adapter's configuration scales its update, for StoredModel::settings.
StatusOr<Metadata> ParseAdapterSettings(std::string_view json);

}  // namespace aggrex::folder
