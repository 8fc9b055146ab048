// The options that say who a round's clients are, which several commands share.
#pragma once

#include <string>
#include <vector>

#include "core/job.h"
#include "tools/command.h"

namespace aggrex::cli {

// A job, and those of its fields that are typed as text.
struct JobArguments {
  Job job;
  std::vector<std::string> inputs;
  std::string spec;
  std::string ids;
  std::string weights;
  std::string start_rounds;
  std::string bad_clients = "fail";
};

StatusOr<Job> MakeJob(const JobArguments& arguments);

// --bad-clients and --executor.
std::vector<Option> RunOptions(JobArguments& arguments);
// Those, the input models, and what describes them.
std::vector<Option> CohortOptions(JobArguments& arguments);

}  // namespace aggrex::cli
