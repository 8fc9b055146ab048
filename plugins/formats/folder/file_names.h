// What the files of a Hugging Face or PEFT folder are, by their names.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/status.h"

namespace aggrex::folder {

inline constexpr std::string_view kIndexSuffix = ".index.json";
inline constexpr std::string_view kAdapterConfig = "adapter_config.json";

// The one among a folder's `names` that holds its weights, or the index of their shards.
StatusOr<std::string> FindWeights(std::span<const std::string> names);

// Whether from_pretrained might take this file for the model's weights or their index.
bool IsStandardWeights(const std::string& name);

// Configuration and tokenizer files. A trainer's logs, arguments and optimiser are none.
bool IsConfiguration(const std::string& name);
// Code, licence and description.
bool IsAccessory(const std::string& name);

}  // namespace aggrex::folder
