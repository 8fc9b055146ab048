// A job's lists as people type them: inputs, ids and weights. Errors are BadUsage.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace aggrex {

// Replaces each "@FILE" by the paths that it lists, one a line.
StatusOr<std::vector<std::string>> ExpandInputs(std::span<const std::string> arguments);

// "a,b,c", or "@FILE" with one a line.
StatusOr<std::vector<std::string>> ParseIds(std::string_view text);

// "600,400,50", or the path of a JSON file that maps each client to its weight: by its id, its path
// or, where that is unique, its file name with or without the extension. `ids` may be empty.
StatusOr<std::vector<double>> ParseWeights(std::string_view text,
                                           std::span<const std::string> inputs,
                                           std::span<const std::string> ids);

// The same for the rounds that the clients started from.
StatusOr<std::vector<int64_t>> ParseStartRounds(std::string_view text,
                                                std::span<const std::string> inputs,
                                                std::span<const std::string> ids);

}  // namespace aggrex
