// One round of `aggrex compare`, measured in a process of its own.
#pragma once

#include <optional>
#include <string>

#include "core/job.h"

namespace aggrex::cli {

struct Trial {
  // The norm of the difference from the mean, over that of the mean's step from the base.
  double error = 0;
  std::optional<double> bits_per_value;  // Unknown for a secure sum.
  double seconds = 0;
  double peak_mib = 0;
  bool weights_ignored = false;
  std::optional<double> epsilon;
};

// Runs `job` and compares its output with the model at `mean`, which may be that output. Call it
// before this process has threads.
StatusOr<Trial> RunTrial(Registry& registry, const Job& job, const std::string& mean);

}  // namespace aggrex::cli
