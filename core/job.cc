#include "core/job.h"

#include <set>

#include "core/adapters.h"
#include "core/agreement.h"
#include "core/cohort.h"
#include "core/executor.h"
#include "core/job_files.h"
#include "core/page.h"
#include "core/reconcile.h"
#include "core/split_files.h"
#include "core/team_inputs.h"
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
  if (job.to_partial && (job.round.empty() || !job.state.empty() || !job.report.empty()))
    return BadUsage("a partial needs a round file, and has neither state nor report");
  return OkStatus();
}

// Each member knows only its own clients, so the round would not notice in time.
Status CheckIds(const Job& job) {
  std::set<std::string_view> seen;
  for (const std::string& id : job.ids.empty() ? job.inputs : job.ids) {
    if (!seen.insert(id).second) return BadUsage("two clients have the id ", Quote(id));
  }
  return OkStatus();
}

Status Progress(const Job& job, size_t done, size_t total) {
  return job.progress ? job.progress(done, total) : OkStatus();
}

StatusOr<std::vector<Input>> OpenInputs(const Job& job, Team::Range wanted, ModelReader& reader,
                                        Executor& executor) {
  std::vector<Input> inputs(job.inputs.size());
  AGGREX_TRY(executor.ForEach(inputs.size(), [&](size_t i, Arena&) -> Status {
    AGGREX_TRY(Progress(job, i, inputs.size()));
    Input& input = inputs[i];
    input.id = job.ids.empty() ? job.inputs[i] : job.ids[i];
    if (!job.weights.empty()) input.weight = job.weights[i];
    if (!job.start_rounds.empty()) input.start_round = job.start_rounds[i];
    if (!wanted.contains(i)) return OkStatus();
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

// The inputs and what follows from all of them together.
struct Cohort {
  CheckpointPtr base;
  std::vector<Input> inputs;
  Team::Range own;  // Those whose values this process can read.
  Reconciled reconciled;
  PipelinePtr pipeline;
};

// Opens a member's share of the inputs or, if `team` is null, all.
StatusOr<Cohort> OpenCohort(Registry& registry, const Spec& spec, const Job& job, JobFiles& files,
                            Executor& executor, Team* team) {
  const size_t count = job.inputs.size();
  Cohort cohort = {.own = team ? team->Share(count) : Team::Range{0, count}};
  AGGREX_ASSIGN(cohort.base, files.OpenBase());
  AGGREX_ASSIGN(cohort.inputs, OpenInputs(job, cohort.own, files.reader(), executor));
  if (team) AGGREX_TRY(ShareDescriptions(*team, cohort.inputs));
  AGGREX_ASSIGN(cohort.reconciled, Reconcile(cohort.base, cohort.inputs, team));
  AGGREX_ASSIGN(cohort.pipeline, BuildPipeline(registry, spec, job, cohort.base, cohort.inputs));
  if (cohort.pipeline->Any(&Traits::adds_noise)) cohort.reconciled.ForgetClients();
  AGGREX_TRY(WeighByMetadata(*cohort.pipeline, cohort.inputs));
  return cohort;
}

// Only the built pipeline tells whether every member needs every file.
StatusOr<Cohort> OpenTeamCohort(Registry& registry, const Spec& spec, const Job& job,
                                JobFiles& files, Executor& executor, Team& team) {
  AGGREX_TRY(CheckIds(job));
  AGGREX_ASSIGN(Cohort cohort, OpenCohort(registry, spec, job, files, executor, &team));
  if (!cohort.pipeline->Any(&Traits::cohort)) return cohort;
  return OpenCohort(registry, spec, job, files, executor, nullptr);
}

class BothSinks final : public Sink {
 public:
  BothSinks(Sink& first, Sink& second) : first_(first), second_(second) {}
  Status Write(std::span<const Segment> segments, const std::byte* data) override {
    AGGREX_TRY(first_.Write(segments, data));
    return second_.Write(segments, data);
  }

 private:
  Sink& first_;
  Sink& second_;
};

// The output cannot be read back before it is committed, so a copy stays in memory.
StatusOr<RoundResult> FinishWithAgreement(Round& round, std::span<const Input> inputs,
                                          Sink& output) {
  const auto copy = std::make_shared<MemoryModel>(round.setup().pipeline->type());
  BothSinks both(output, *copy);
  AGGREX_ASSIGN(RoundResult result, round.Finish(both));
  AGGREX_TRY(MeasureAgreement(round.setup(), inputs, copy, result));
  return result;
}

StatusOr<RoundResult> RunRound(Registry& registry, const Spec& spec, const Job& job,
                               RoundOptions options, JobFiles& files) {
  Executor& executor = *options.executor;
  AGGREX_ASSIGN(const Cohort cohort,
                options.team ? OpenTeamCohort(registry, spec, job, files, executor, *options.team)
                             : OpenCohort(registry, spec, job, files, executor, nullptr));
  const Pipeline& pipeline = *cohort.pipeline;
  const std::span<const Input> inputs = cohort.own.of(std::span(cohort.inputs));
  options.base = cohort.base;
  AGGREX_ASSIGN(const State state, files.ReadState(pipeline));
  AGGREX_ASSIGN(const auto round, Round::Start(cohort.pipeline, state, options));
  for (const Input& input : inputs) AGGREX_TRY(round->Add(input));

  AGGREX_ASSIGN(Sink * output, files.CreateOutput(cohort.reconciled.Plan(pipeline.type())));
  AGGREX_TRY(UnpackInputs(job, pipeline.type(), inputs, executor));
  const bool plots = IsPageName(job.report) && !options.team && MayShowClients(pipeline);
  AGGREX_ASSIGN(RoundResult result,
                plots ? FinishWithAgreement(*round, inputs, *output) : round->Finish(*output));
  AGGREX_TRY(NoteAdapterGap(pipeline, options, inputs, result));
  return result;
}

// What members must have been told alike. With ids, the paths may differ from machine to machine.
std::string Terms(const Job& job) {
  return absl::StrCat(job.inputs.size(), job.round.empty() ? " models " : " messages ",
                      static_cast<int>(job.bad_clients), static_cast<int>(job.partial),
                      static_cast<int>(job.to_partial),
                      Pack(job.ids.empty() ? job.inputs : job.ids),
                      AsText(std::as_bytes(std::span(job.weights))),
                      AsText(std::as_bytes(std::span(job.start_rounds))));
}

StatusOr<RoundResult> RunWhole(Registry& registry, const Job& job, const RoundOptions& options) {
  AGGREX_TRY(CheckRoundOptions(job));
  AGGREX_ASSIGN(const Spec spec, job.round.empty() ? LoadSpec(registry, job.spec) : Spec());
  AGGREX_TRY(CheckCounts(job));
  if (!job.to_partial) AGGREX_TRY(ModelWriter::CheckName(registry, job.output));
  if (options.team) AGGREX_TRY(options.team->CheckSame(Terms(job), "their inputs or options"));
  AGGREX_ASSIGN(const auto files, JobFiles::Claim(registry, job, options.team));
  StatusOr<RoundResult> result = job.round.empty()
                                     ? RunRound(registry, spec, job, options, *files)
                                     : RunMessageRound(registry, job, options, *files);
  if (!result.ok()) {
    // A file that changed under the round explains whatever else went wrong.
    AGGREX_TRY(files->reader().files().CheckUnchanged());
    return result;
  }
  AGGREX_TRY(files->Commit(*result));
  return result;
}

}  // namespace

StatusOr<RoundResult> RunJob(Registry& registry, const Job& job) {
  RoundOptions options{.deltas = job.deltas,
                       .seed = job.seed,
                       .bad_clients = job.bad_clients,
                       .progress = job.progress};
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, job.executor));
  options.team = options.executor->team();
  StatusOr<RoundResult> result = RunWhole(registry, job, options);
  if (options.team == nullptr) return result;
  AGGREX_TRY(options.team->End(result.status()));
  return options.team->leads() ? std::move(result) : RoundResult();
}

}  // namespace aggrex
