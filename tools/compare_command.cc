// aggrex compare: what each of several pipelines costs and loses on the same clients.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "core/descriptor.h"
#include "core/page.h"
#include "core/split_files.h"
#include "core/text.h"
#include "tools/job_arguments.h"
#include "tools/progress.h"
#include "tools/trial.h"

namespace aggrex::cli {
namespace {

using Cells = std::vector<std::string>;

struct CompareArguments {
  JobArguments cohort;
  std::vector<std::string> specs;
  std::string report;
};

struct Row {
  std::string spec;
  Trial trial;
};

const Cells kHead = {"Error", "Bits/value", "Seconds", "Peak MiB", "Pipeline"};

Cells CellsOf(const Row& row, bool weighted) {
  const Trial& trial = row.trial;
  std::string name = row.spec;
  if (trial.weights_ignored && weighted) name += "  # takes no weights";
  if (trial.epsilon) absl::StrAppendFormat(&name, "  # epsilon %.3g", *trial.epsilon);
  return {absl::StrFormat("%.3g", trial.error),
          trial.bits_per_value ? absl::StrFormat("%.2f", *trial.bits_per_value) : "-",
          absl::StrFormat("%.3f", trial.seconds), absl::StrFormat("%.0f", trial.peak_mib), name};
}

Status Print(const Cells& cells) {
  const std::string line = absl::StrFormat("%9s %11s %9s %9s  %s\n", cells[0], cells[1], cells[2],
                                           cells[3], Printable(cells[4]));
  if (std::fputs(line.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return OkStatus();
  return Failure("the table could not be printed: ", SystemCause());
}

std::string Html(std::span<const Row> rows, std::span<const Cells> table) {
  Page page("Pipelines compared");
  page.AddParagraph(
      "Error is the distance from the exact mean, as a fraction of the norm of the mean update. "
      "It comes from the clients' values without noise, so no privacy guarantee covers this page.");
  page.AddTable(table);
  Plot by_bits = {"Bits per value", "Error"}, by_time = {"Seconds", "Error"};
  for (const auto& [spec, trial] : rows) {
    by_bits.points.push_back({trial.bits_per_value.value_or(NAN), trial.error, spec, false, true});
    by_time.points.push_back({trial.seconds, trial.error, spec, false, true});
  }
  page.AddHeading("Error against uplink");
  page.AddPlot(by_bits);
  page.AddHeading("Error against time");
  page.AddPlot(by_time);
  return page.Html();
}

// The specs as the table shows them.
StatusOr<std::vector<Row>> CheckArguments(Registry& registry, const CompareArguments& arguments,
                                          const Job& job) {
  if (!arguments.report.empty() && !IsPageName(arguments.report))
    return BadUsage("--report names a page here, so it must end in .html");
  AGGREX_TRY(CheckNotOverwritten(job.inputs, {arguments.report}));
  AGGREX_ASSIGN(const auto executor, MakeExecutor(registry, job.executor));
  if (executor->team() != nullptr) return BadUsage("compare runs on one machine");
  std::vector<Row> rows;
  for (const std::string& text : arguments.specs) {
    AGGREX_ASSIGN(const Spec spec, LoadSpec(registry, text));
    const bool as_typed = !text.starts_with('@') && !text.contains('\n');
    rows.push_back({as_typed ? text : spec.ToString()});
  }
  return rows;
}

Status Compare(Registry& registry, const CompareArguments& arguments) {
  AGGREX_ASSIGN(Job job, MakeJob(arguments.cohort));
  AGGREX_ASSIGN(std::vector<Row> rows, CheckArguments(registry, arguments, job));
  Progress progress;
  job.progress = progress.Callback();
  AGGREX_ASSIGN(const auto report, arguments.report.empty() ? std::unique_ptr<NewFile>()
                                                            : NewFile::Create(arguments.report));
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "aggrex-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr)
    return Failure("cannot make a temporary folder: ", error ? error.message() : SystemCause());
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder, error); };

  const std::string mean = job.output = folder + "/mean.safetensors";
  AGGREX_TRY(RunTrial(registry, job, mean).status());
  job.output = folder + "/output.safetensors";
  job.state = folder + "/state";
  std::vector<Cells> table = {kHead};
  AGGREX_TRY(Print(kHead));
  for (Row& row : rows) {
    job.spec = row.spec;
    const StatusOr<Trial> trial = RunTrial(registry, job, mean);
    AGGREX_TRY(At(trial.status(), Quote(row.spec)));
    std::filesystem::remove(job.state, error);
    row.trial = *trial;
    AGGREX_TRY(Print(table.emplace_back(CellsOf(row, !job.weights.empty()))));
  }
  if (!report) return OkStatus();
  AGGREX_TRY(report->Write(0, AsBytes(Html(rows, table))));
  return report->Commit();
}

Command DescribeCompare() {
  const auto arguments = std::make_shared<CompareArguments>();
  std::vector<Option> options = {
      {"--spec", &arguments->specs, "A pipeline, or @FILE; give it once for each", true},
      {"--report", &arguments->report, "FILE.html, a page with the table and plots"}};
  std::ranges::copy(CohortOptions(arguments->cohort), std::back_inserter(options));
  return {"compare", "Measure pipelines' error, size, time and memory on the same clients",
          std::move(options),
          [arguments](Registry& registry) { return Compare(registry, *arguments); }};
}

const bool kCompareAdded = AddCommand(DescribeCompare());

}  // namespace
}  // namespace aggrex::cli
