#include "tools/job_arguments.h"

#include "core/job_lists.h"
#include "core/text.h"

namespace aggrex::cli {

StatusOr<Job> MakeJob(const JobArguments& arguments) {
  Job job = arguments.job;
  AGGREX_ASSIGN(job.inputs, ExpandInputs(arguments.inputs));
  if (!arguments.spec.empty()) {
    if (!job.round.empty())
      return BadUsage("--spec cannot go with --round: the round file and the messages fix it");
    job.spec = arguments.spec;
  }
  if (!arguments.ids.empty()) {
    AGGREX_ASSIGN(job.ids, ParseIds(arguments.ids));
  }
  if (!arguments.weights.empty()) {
    AGGREX_ASSIGN(job.weights, ParseWeights(arguments.weights, job.inputs, job.ids));
  }
  if (!arguments.start_rounds.empty()) {
    AGGREX_ASSIGN(job.start_rounds, ParseStartRounds(arguments.start_rounds, job.inputs, job.ids));
  }
  if (arguments.bad_clients == "skip") {
    job.bad_clients = BadClients::kSkip;
  } else if (arguments.bad_clients != "fail") {
    return BadUsage("--bad-clients is fail or skip, not ", Quote(arguments.bad_clients));
  }
  return job;
}

std::vector<Option> RunOptions(JobArguments& arguments) {
  return {{"--bad-clients", &arguments.bad_clients,
           "fail: write nothing (the default); skip: leave them out and list them"},
          {"--executor", &arguments.job.executor, "How the work is run (default: threads)"}};
}

std::vector<Option> CohortOptions(JobArguments& arguments) {
  Job& job = arguments.job;
  std::vector<Option> options = {
      {"INPUT", &arguments.inputs,
       "One client each: a checkpoint file or a model folder. @FILE lists them, one a line", true},
      {"--weights", &arguments.weights,
       "600,400,50 in the order of the inputs, or a JSON file that maps id to weight (default: "
       "each file's num_examples metadata, or equal)"},
      {"--ids", &arguments.ids, "The clients' names, as a,b,c or @FILE (default: their paths)"},
      {"--base", &job.base, "The model that the clients started from"},
      {"--deltas", &job.deltas, "The inputs are differences already"},
      {"--buffers", &job.buffers, "A glob of more tensors to treat as running statistics"},
      {"--seed", &job.seed, "Fixes the randomness of codecs (default: fresh)"},
      {"--state-dict", &job.state_dict,
       "The key under which training checkpoints keep the model, where that is ambiguous"}};
  for (Option& option : RunOptions(arguments)) options.push_back(std::move(option));
  return options;
}

}  // namespace aggrex::cli
