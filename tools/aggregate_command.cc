// aggrex aggregate and aggrex partial: a round on files, or a part of one.
#include <cstdio>
#include <memory>

#include "core/descriptor.h"
#include "core/executor.h"
#include "core/report.h"
#include "core/team.h"
#include "tools/job_arguments.h"
#include "tools/progress.h"

namespace aggrex::cli {
namespace {

StatusOr<RoundResult> RunWithProgress(Registry& registry, Job& job) {
  Progress progress;
  job.progress = progress.Callback();
  return RunJob(registry, job);
}

Status Aggregate(Registry& registry, const JobArguments& arguments) {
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

Command Describe(const char* name, const char* help, std::shared_ptr<JobArguments> arguments,
                 std::vector<Option> options, const std::vector<Option>& shared) {
  options.append_range(shared);
  return {name, help, std::move(options), [arguments = std::move(arguments)](Registry& registry) {
            return Aggregate(registry, *arguments);
          }};
}

Command DescribeAggregate() {
  const auto arguments = std::make_shared<JobArguments>();
  Job& job = arguments->job;
  return Describe(
      "aggregate", "Combine the clients' models into one", arguments,
      {
          {"-o,--output", &job.output, "The new model; its format follows its name", true},
          {"--spec", &arguments->spec, "The pipeline, or @FILE (default: mean)"},
          {"--round", &job.round,
           "A round file from `aggrex prepare`; the inputs are then its messages and partials"},
          {"--start-rounds", &arguments->start_rounds,
           "7,5,7 or a JSON file: the round that each client trained from, for the staleness stage "
           "(default: this one)"},
          {"--state", &job.state,
           "Server state: read if present, replaced when the round succeeds"},
          {"--partial", &job.partial,
           "Clients may hold only some tensors; each is averaged over those who sent it"},
          {"--report", &job.report,
           "A file for the round as JSON, or FILE.html for a page with plots; - is standard "
           "output"},
      },
      CohortOptions(*arguments));
}

Command DescribePartial() {
  const auto arguments = std::make_shared<JobArguments>();
  Job& job = arguments->job;
  job.to_partial = true;
  return Describe("partial", "Fold some of a round's messages and partials into one partial",
                  arguments,
                  {
                      {"INPUT", &arguments->inputs,
                       "Messages and partials. @FILE lists them, one a line", true},
                      {"-o,--output", &job.output, "The partial", true},
                      {"--round", &job.round, "The round file from `aggrex prepare`", true},
                  },
                  RunOptions(*arguments));
}

const bool kAggregateAdded = AddCommand(DescribeAggregate()) && AddCommand(DescribePartial());

}  // namespace
}  // namespace aggrex::cli
