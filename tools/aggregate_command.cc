// aggrex aggregate and aggrex partial: a round on files, or a part of one.
#include <cstdio>
#include <memory>

#include "core/descriptor.h"
#include "core/executor.h"
#include "core/job.h"
#include "core/job_lists.h"
#include "core/report.h"
#include "core/team.h"
#include "core/text.h"
#include "tools/command.h"
#include "tools/progress.h"

namespace aggrex::cli {
namespace {

struct Arguments {
  Job job;
  std::vector<std::string> inputs;
  std::string spec;
  std::string ids;
  std::string weights;
  std::string start_rounds;
  std::string bad_clients = "fail";
};

StatusOr<Job> MakeJob(const Arguments& arguments) {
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

StatusOr<RoundResult> RunWithProgress(Registry& registry, Job& job) {
  Progress progress;
  job.progress = progress.Callback();
  return RunJob(registry, job);
}

Status Aggregate(Registry& registry, const Arguments& arguments) {
  // A team meets first, so that a list which one member cannot read ends all of them.
  AGGREX_ASSIGN(const auto executor, MakeExecutor(registry, arguments.job.executor));
  Team* const team = executor->team();
  StatusOr<Job> made = MakeJob(arguments);
  if (team != nullptr) AGGREX_TRY(team->End(made.status()));
  AGGREX_ASSIGN(Job job, std::move(made));
  const bool print_report = job.report == "-";
  if (print_report) job.report.clear();
  AGGREX_ASSIGN(const RoundResult result, RunWithProgress(registry, job));
  if (team != nullptr && !team->leads()) return OkStatus();
  std::fputs(Summary(result).c_str(), stderr);
  if (print_report &&
      (std::fputs(ReportJson(result).c_str(), stdout) < 0 || std::fflush(stdout) != 0)) {
    return Failure("the round is done, but its report could not be printed: ", SystemCause());
  }
  return OkStatus();
}

constexpr const char* kBadClientsHelp =
    "fail: write nothing (the default); skip: leave them out and list them";
constexpr const char* kExecutorHelp = "How the work is run (default: threads)";

Command DescribeAggregate() {
  const auto arguments = std::make_shared<Arguments>();
  Job& job = arguments->job;
  return {
      "aggregate",
      "Combine the clients' models into one",
      {
          {"INPUT", &arguments->inputs,
           "One client each: a checkpoint file or a model folder. @FILE lists them, one a line",
           true},
          {"-o,--output", &job.output, "The new model; its format follows its name", true},
          {"--spec", &arguments->spec, "The pipeline, or @FILE (default: mean)"},
          {"--round", &job.round,
           "A round file from `aggrex prepare`; the inputs are then its messages and partials"},
          {"--weights", &arguments->weights,
           "600,400,50 in the order of the inputs, or a JSON file that maps id to weight (default: "
           "each file's num_examples metadata, or equal)"},
          {"--ids", &arguments->ids,
           "The clients' names, as a,b,c or @FILE (default: their paths)"},
          {"--start-rounds", &arguments->start_rounds,
           "7,5,7 or a JSON file: the round that each client trained from, for the staleness stage "
           "(default: this one)"},
          {"--base", &job.base, "The model that the clients started from"},
          {"--deltas", &job.deltas, "The inputs are differences already"},
          {"--buffers", &job.buffers, "A glob of more tensors to treat as running statistics"},
          {"--state", &job.state,
           "Server state: read if present, replaced when the round succeeds"},
          {"--seed", &job.seed, "Fixes the randomness of codecs (default: fresh)"},
          {"--bad-clients", &arguments->bad_clients, kBadClientsHelp},
          {"--partial", &job.partial,
           "Clients may hold only some tensors; each is averaged over those who sent it"},
          {"--state-dict", &job.state_dict,
           "The key under which training checkpoints keep the model, where that is ambiguous"},
          {"--executor", &job.executor, kExecutorHelp},
          {"--report", &job.report, "A file for the round as JSON; - is standard output"},
      },
      [arguments](Registry& registry) { return Aggregate(registry, *arguments); },
  };
}

Command DescribePartial() {
  const auto arguments = std::make_shared<Arguments>();
  Job& job = arguments->job;
  job.to_partial = true;
  return {
      "partial",
      "Fold some of a round's messages and partials into one partial",
      {
          {"INPUT", &arguments->inputs, "Messages and partials. @FILE lists them, one a line",
           true},
          {"-o,--output", &job.output, "The partial", true},
          {"--round", &job.round, "The round file from `aggrex prepare`", true},
          {"--bad-clients", &arguments->bad_clients, kBadClientsHelp},
          {"--executor", &job.executor, kExecutorHelp},
      },
      [arguments](Registry& registry) { return Aggregate(registry, *arguments); },
  };
}

const bool kAdded = AddCommand(DescribeAggregate()) && AddCommand(DescribePartial());

}  // namespace
}  // namespace aggrex::cli
