#include "tools/trial.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "core/descriptor.h"
#include "core/norms.h"
#include "core/split_files.h"

namespace aggrex::cli {
namespace {

// Of the float tensors of one model from another, or from zero if `from` is empty.
StatusOr<double> Distance(Registry& registry, const Job& job, const std::string& path,
                          const std::string& from) {
  ModelReader reader(registry, {job.state_dict});
  Input input = {.id = path, .model = reader.Open(path)};
  RoundOptions options;
  if (!from.empty()) {
    AGGREX_ASSIGN(options.base, reader.Open(from));
  }
  AGGREX_TRY(Reconcile(options.base, {&input, 1}).status());
  AGGREX_ASSIGN(options.like, input.model);
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, job.executor));
  AGGREX_ASSIGN(Spec sum, ParseSpec(registry, "sum"));
  AGGREX_ASSIGN(const PipelinePtr pipeline,
                Pipeline::Build(registry, std::move(sum), options.like->type()));
  AGGREX_ASSIGN(const auto setup, RoundSetup::Create(pipeline, options));
  AGGREX_ASSIGN(Client difference, setup->MakeClient(input));
  AGGREX_TRY(
      MeasureNorms(*options.executor, pipeline->blocks(), {&difference, 1}, NonFinite::kReject));
  AGGREX_TRY(difference.verdict());
  return difference.norms->l2;
}

// Over the stages that measured `name`.
std::optional<double> Total(const Findings& findings, const std::string& name) {
  std::optional<double> total;
  for (const auto& all : {findings.measurements, findings.diagnostics.value_or(Measurements())}) {
    for (const auto& [label, measured] : all) {
      const auto found = measured.find(name);
      if (found != measured.end() && std::holds_alternative<double>(found->second))
        total = total.value_or(0) + std::get<double>(found->second);
    }
  }
  return total;
}

// What the codecs measured, and the tensors that no codec gets as they are.
std::optional<double> BitsPerValue(const Pipeline& pipeline, const Findings& findings) {
  if (pipeline.Any(&Traits::interactive)) return std::nullopt;
  std::set<int> coded;
  for (const StageInfo& stage : pipeline.stages()) {
    if (stage.traits.encodes) coded.insert(stage.tensors.begin(), stage.tensors.end());
  }
  double bytes = Total(findings, "message_bytes").value_or(0), values = 0;
  for (int tensor = 0; tensor < pipeline.type().size(); ++tensor) {
    values += pipeline.type()[tensor].size();
    if (!coded.contains(tensor)) bytes += pipeline.type()[tensor].bytes();
  }
  return 8 * bytes / std::max(values, 1.0);
}

StatusOr<PipelinePtr> PipelineFor(Registry& registry, const Job& job, const std::string& model) {
  ModelReader reader(registry);
  AGGREX_ASSIGN(const Reference reference, OpenReference(reader, model));
  AGGREX_ASSIGN(Spec spec, LoadSpec(registry, job.spec));
  return Pipeline::Build(registry, std::move(spec), reference.model->type(),
                         {.buffers = job.buffers});
}

StatusOr<Trial> Measure(Registry& registry, Job job, const std::string& mean) {
  if (job.output == mean) {
    AGGREX_TRY(RunJob(registry, job).status());
    return Trial();
  }
  Trial trial;
  AGGREX_ASSIGN(const PipelinePtr pipeline, PipelineFor(registry, job, mean));
  if (!pipeline->Any(&Traits::weighted)) {
    trial.weights_ignored = true;
    job.weights.clear();
  }
  const auto start = std::chrono::steady_clock::now();
  AGGREX_ASSIGN(const RoundResult result, RunJob(registry, job));
  trial.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  trial.peak_mib = usage.ru_maxrss / 1024.0;

  trial.bits_per_value = BitsPerValue(*pipeline, result.findings);
  trial.epsilon = Total(result.findings, "epsilon");
  AGGREX_ASSIGN(const double miss, Distance(registry, job, job.output, mean));
  AGGREX_ASSIGN(const double step, Distance(registry, job, mean, job.base));
  trial.error = miss == 0 ? 0 : miss / step;
  return trial;
}

// What the child leaves for its parent.
struct Answer {
  Trial trial;
  absl::StatusCode code = absl::StatusCode::kOk;
  char message[4096] = {};
};

}  // namespace

StatusOr<Trial> RunTrial(Registry& registry, const Job& job, const std::string& mean) {
  void* shared =
      mmap(nullptr, sizeof(Answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return Failure("cannot share memory: ", SystemCause());
  const absl::Cleanup unmap = [&] { munmap(shared, sizeof(Answer)); };
  Answer& answer = *new (shared) Answer;

  const pid_t child = fork();
  if (child == 0) {
    const StatusOr<Trial> trial = Measure(registry, job, mean);
    answer.trial = trial.value_or(Trial());
    answer.code = trial.status().code();
    trial.status().message().copy(answer.message, sizeof(answer.message) - 1);
    _exit(0);
  }
  int ending = 0;
  if (child < 0 || waitpid(child, &ending, 0) < 0)
    return Failure("cannot run a process: ", SystemCause());
  if (ending != 0) return Failure("its process died, perhaps for lack of memory");
  AGGREX_TRY(Status(answer.code, answer.message));
  return answer.trial;
}

}  // namespace aggrex::cli
