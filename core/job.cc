#include "core/job.h"

#include "core/adapters.h"
#include "core/cohort.h"
#include "core/executor.h"
#include "core/job_files.h"
#include "core/reconcile.h"
#include "core/split_files.h"
#include "core/text.h"

namespace aggrex {
namespace {

Status CheckCounts(const Job& job) {
  const size_t count = job.inputs.size();
  if (count == 0) return BadUsage("there are no inputs");
  if (count > kMaxClients) {
    return BadUsage(count, " inputs are more than the limit of ", kMaxClients, " clients");
  }
  if (!job.ids.empty() && job.ids.size() != count) {
    return BadUsage("--ids names ", job.ids.size(), " clients, but there are ", count, " inputs");
  }
  if (!job.weights.empty() && job.weights.size() != count) {
    return BadUsage("there are ", job.weights.size(), " weights for ", count, " inputs");
  }
  if (!job.start_rounds.empty() && job.start_rounds.size() != count) {
    return BadUsage("there are ", job.start_rounds.size(), " start rounds for ", count, " inputs");
  }
  return OkStatus();
}

Status CheckRoundOptions(const Job& job) {
  const std::pair<const char*, bool> given[] = {{"--weights", !job.weights.empty()},
                                                {"--ids", !job.ids.empty()},
                                                {"--start-rounds", !job.start_rounds.empty()},
                                                {"--deltas", job.deltas},
                                                {"--buffers", !job.buffers.empty()},
                                                {"--seed", job.seed.has_value()},
                                                {"--partial", job.partial}};
  for (const auto& [option, is_given] : given) {
    if (!is_given || job.round.empty()) continue;
    return BadUsage(option, " cannot go with --round: the round file and the messages fix it");
  }
  return OkStatus();
}

Status Progress(const Job& job, size_t done, size_t total) {
  return job.progress ? job.progress(done, total) : OkStatus();
}

StatusOr<std::vector<Input>> OpenInputs(const Job& job, ModelReader& reader, Executor& executor) {
  std::vector<Input> inputs(job.inputs.size());
  AGGREX_TRY(executor.ForEach(inputs.size(), [&](size_t i, Arena&) -> Status {
    AGGREX_TRY(Progress(job, i, inputs.size()));
    Input& input = inputs[i];
    input.id = job.ids.empty() ? job.inputs[i] : job.ids[i];
    if (!job.weights.empty()) input.weight = job.weights[i];
    if (!job.start_rounds.empty()) input.start_round = job.start_rounds[i];
    input.model = reader.Open(job.inputs[i]);
    const Status& status = input.model.status();
    if (status.ok()) return status;
    if (input.id != job.inputs[i]) input.model = At(status, Quote(job.inputs[i]));
    if (IsBadInput(input.model.status()) && job.bad_clients == BadClients::kSkip) return OkStatus();
    return At(input.model.status(), "client ", Quote(input.id));
  }));
  return inputs;
}

StatusOr<PipelinePtr> BuildPipeline(Registry& registry, Spec spec, const Job& job,
                                    const CheckpointPtr& base, std::span<const Input> inputs) {
  AGGREX_ASSIGN(ValueType type, base          ? base->type()
                                : job.partial ? UnionType(inputs)
                                              : MajorityType(inputs));
  PipelineOptions options{.buffers = job.buffers};
  if (job.partial) options.groups = HolderGroups(type, inputs);
  return Pipeline::Build(registry, std::move(spec), std::move(type), std::move(options));
}

// Inflates compressed inputs side by side; in the round, all threads would wait for the same one.
Status UnpackInputs(const Job& job, const ValueType& type, std::span<const Input> inputs,
                    Executor& executor) {
  return executor.ForEach(inputs.size(), [&](size_t i, Arena&) {
    if (!inputs[i].model.ok()) return OkStatus();
    const auto& model = static_cast<const StoredModel&>(**inputs[i].model);
    if (!model.type().DifferenceFrom(type, ValueType::Floats::kAnyPrecision)) model.Unpack();
    return Progress(job, i, inputs.size());
  });
}

StatusOr<RoundResult> RunRound(Registry& registry, Spec spec, const Job& job, JobFiles& files) {
  RoundOptions options{.deltas = job.deltas,
                       .seed = job.seed,
                       .bad_clients = job.bad_clients,
                       .progress = job.progress};
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, job.executor));
  Executor& executor = *options.executor;
  AGGREX_ASSIGN(options.base, files.OpenBase());
  AGGREX_ASSIGN(std::vector<Input> inputs, OpenInputs(job, files.reader(), executor));
  AGGREX_ASSIGN(Reconciled reconciled, Reconcile(options.base, inputs));

  AGGREX_ASSIGN(const PipelinePtr pipeline,
                BuildPipeline(registry, std::move(spec), job, options.base, inputs));
  if (pipeline->Any(&Traits::adds_noise)) reconciled.ForgetClients();
  AGGREX_TRY(WeighByMetadata(*pipeline, inputs));
  AGGREX_ASSIGN(const State state, files.ReadState(*pipeline));
  AGGREX_ASSIGN(const auto round, Round::Start(pipeline, state, options));
  for (const Input& input : inputs) AGGREX_TRY(round->Add(input));

  AGGREX_ASSIGN(Sink * output, files.CreateOutput(reconciled.Plan(pipeline->type())));
  AGGREX_TRY(UnpackInputs(job, pipeline->type(), inputs, executor));
  AGGREX_ASSIGN(RoundResult result, round->Finish(*output));
  AGGREX_TRY(NoteAdapterGap(*pipeline, options, inputs, result));
  return result;
}

}  // namespace

StatusOr<RoundResult> RunJob(Registry& registry, const Job& job) {
  AGGREX_TRY(CheckRoundOptions(job));
  AGGREX_ASSIGN(Spec spec, job.round.empty() ? LoadSpec(registry, job.spec) : Spec());
  AGGREX_TRY(CheckCounts(job));
  AGGREX_TRY(ModelWriter::CheckName(registry, job.output));
  AGGREX_ASSIGN(const auto files, JobFiles::Claim(registry, job));
  StatusOr<RoundResult> result = job.round.empty()
                                     ? RunRound(registry, std::move(spec), job, *files)
                                     : RunMessageRound(registry, job, job.round, *files);
  if (!result.ok()) {
    // A file that changed under the round explains whatever else went wrong.
    AGGREX_TRY(files->reader().files().CheckUnchanged());
    return result;
  }
  AGGREX_TRY(files->Commit(*result));
  return result;
}

}  // namespace aggrex
