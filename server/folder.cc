#include "server/folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>

#include "core/broadcast.h"
#include "core/fingerprint.h"
#include "core/masked_round.h"
#include "core/report.h"
#include "server/log.h"
#include "server/models.h"

namespace aggrex::net {
namespace {

constexpr char kModel[] = "model.safetensors";
constexpr char kState[] = "state";
constexpr char kJournalFile[] = "journal";
constexpr char kRound[] = "round";
constexpr char kReports[] = "reports";
constexpr char kUploads[] = "uploads";
// With a coded broadcast: what clients hold, and the message that took them there.
constexpr char kBase[] = "base.safetensors";
constexpr char kBroadcast[] = "broadcast";

Status MakeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? Failure("cannot make the folder ", Quote(path), ": ", error.message())
               : OkStatus();
}

template <typename T>
Status Add(Transaction& files, const std::string& path, const T& content) {
  AGGREX_ASSIGN(ByteSink * sink, files.Add(path));
  if constexpr (std::is_same_v<T, std::string>) {
    return sink->Write(0, AsBytes(content));
  } else {
    return content.Write(*sink);
  }
}

// Whether the protocol takes rounds of `count` clients.
Status CheckMasking(const PipelinePtr& pipeline, const RoundOptions& options, size_t count) {
  std::vector<std::string> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = absl::StrCat(i);
  const Status started =
      MaskedRound::Start(pipeline, pipeline->Initialize(), options, ids).status();
  return started.ok() ? started : BadUsage(started.message());
}

}  // namespace

std::string Folder::Path(std::string_view name) const {
  return std::filesystem::path(settings_.folder) / name;
}

bool Folder::Has(std::string_view name) const {
  std::error_code error;
  return std::filesystem::exists(Path(name), error) || error;
}

StatusOr<Reference> Folder::OpenModel(const std::string& path) const {
  ModelReader reader(registry_, {settings_.state_dict});
  return OpenReference(reader, path);
}

template <typename T>
StatusOr<T> Folder::Read(std::string_view name) const {
  const StatusOr<ByteSourcePtr> file = OpenFile(Path(name));
  StatusOr<T> content = file.ok() ? T::Read(*file) : file.status();
  AGGREX_TRY(At(content.status(), Quote(Path(name))));
  return content;
}

Status Folder::WriteModel(std::string_view name, const Checkpoint& model, const OutputPlan& plan,
                          Transaction& files) const {
  AGGREX_ASSIGN(const auto writer, ModelWriter::Create(registry_, Path(name), plan, files));
  AGGREX_TRY(CopyModel(model, *writer));
  return writer->Finish();
}

RoundOptions Folder::Options(CheckpointPtr base) const {
  return {.base = std::move(base),
          .deltas = settings_.asynchronous,
          .seed = settings_.seed,
          .bad_clients = BadClients::kSkip,
          .executor = executor_};
}

Status Folder::Open() {
  AGGREX_ASSIGN(spec_, LoadSpec(registry_, settings_.spec));
  AGGREX_ASSIGN(executor_, MakeExecutor(registry_, settings_.executor));
  AGGREX_TRY(MakeFolder(settings_.folder));
  lock_ = Descriptor(open(settings_.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_ || flock(lock_.number(), LOCK_EX | LOCK_NB) != 0) {
    return Failure("cannot lock ", Quote(settings_.folder), ": ",
                   errno == EWOULDBLOCK ? "another server is using it" : SystemCause());
  }
  AGGREX_TRY(RecoverFile(settings_.folder).status());
  AGGREX_TRY(Has(kJournalFile) ? Resume() : Begin());
  AGGREX_TRY(MakeFolder(Path(kReports)));
  AGGREX_TRY(MakeFolder(Path(kUploads)));
  AGGREX_TRY(RecoverFile(Path(kReports)).status());

  // The copy is what counts: it has no tied tensors, whatever the first model's format.
  AGGREX_ASSIGN(const Reference model, OpenModel(Path(kModel)));
  AGGREX_TRY(Configure(model.model));
  AGGREX_ASSIGN(state_, Has(kState) ? Read<State>(kState) : pipeline_->Initialize());
  return At(pipeline_->CheckState(state_), Quote(Path(kState)));
}

Status Folder::Begin() {
  if (settings_.model.empty()) {
    return BadUsage(Quote(settings_.folder), " holds no run to resume, so it needs --model");
  }
  for (const char* name : {kModel, kState, kRound, kReports, kUploads, kBase, kBroadcast}) {
    if (!Has(name)) continue;
    return BadUsage(Quote(Path(name)),
                    " would be overwritten: a new run needs a folder of its own");
  }
  AGGREX_ASSIGN(const Reference first, OpenModel(settings_.model));
  AGGREX_TRY(Configure(first.model));
  AGGREX_ASSIGN(journal_.origin, Fingerprint(*first.model, *executor_));
  Transaction files;
  AGGREX_TRY(Add(files, Path(kJournalFile), journal_));
  AGGREX_TRY(WriteModel(kModel, *first.model, first.reconciled.Plan(first.model->type()), files));
  return files.Commit();
}

Status Folder::Resume() {
  AGGREX_ASSIGN(journal_, Read<Journal>(kJournalFile));
  if (settings_.model.empty()) return OkStatus();
  AGGREX_ASSIGN(const Reference first, OpenModel(settings_.model));
  AGGREX_ASSIGN(const uint64_t given, Fingerprint(*first.model, *executor_));
  if (given == journal_.origin) return OkStatus();
  return BadUsage(Quote(settings_.folder), " holds a run that began with another model than ",
                  Quote(settings_.model), ": leave --model out to resume it, or use a new --dir");
}

Status Folder::Configure(const CheckpointPtr& model) {
  if (pipeline_ && pipeline_->type() == model->type()) return OkStatus();
  AGGREX_ASSIGN(pipeline_,
                Pipeline::Build(registry_, spec_, model->type(), {.buffers = settings_.buffers}));
  const auto discounts = [](const StageSpec& stage) { return stage.factory->name == "staleness"; };
  if (settings_.asynchronous && std::ranges::none_of(spec_.stages, discounts)) {
    return BadUsage("--async takes stale clients, so the pipeline needs a staleness stage, as in ",
                    "\"staleness | mean\"; staleness(exponent=0) discounts nothing");
  }
  if (settings_.max_weight && !pipeline_->Any(&Traits::weighted)) {
    return BadUsage("--max-weight has nothing to cap: the pipeline takes no weights");
  }
  if (pipeline_->Any(&Traits::interactive)) {
    if (settings_.max_weight) {
      return BadUsage("masks hide weights from --max-weight; secure_sum has a max_weight field");
    }
    AGGREX_TRY(CheckMasking(pipeline_, Options(model), settings_.clients));
    AGGREX_TRY(CheckMasking(pipeline_, Options(model), settings_.min_clients));
  }
  if (settings_.broadcast.empty()) return OkStatus();
  Discard discard;
  const BroadcastOptions trial{
      .stateful = true, .buffers = settings_.buffers, .executor = executor_};
  return At(Broadcast(registry_, settings_.broadcast, model, trial, discard).status(),
            "--broadcast");
}

// Gives the model that clients will hold: with codecs, the last base and a coded difference.
StatusOr<CheckpointPtr> Folder::WriteBase(const CheckpointPtr& model, const OutputPlan& plan,
                                          Transaction& files) {
  if (settings_.broadcast.empty()) {
    for (const char* name : {kBase, kBroadcast}) {
      if (Has(name)) AGGREX_TRY(files.Remove(Path(name)));
    }
    return model;
  }
  if (!Has(kBase)) {
    AGGREX_TRY(WriteModel(kBase, *model, plan, files));
    return model;
  }
  AGGREX_ASSIGN(const Reference held, OpenModel(Path(kBase)));
  BroadcastOptions options{.stateful = true,
                           .state = std::move(broadcast_state_),
                           .buffers = settings_.buffers,
                           .output = plan,
                           .seed = settings_.seed,
                           .executor = executor_};
  if (!options.state) {
    Discard discard;
    AGGREX_ASSIGN(BroadcastResult start,
                  Broadcast(registry_, "", held.model,
                            {.stateful = true, .full = true, .executor = executor_}, discard));
    options.state = std::move(start.state);
    options.state->rounds = state_.rounds;
  }
  std::string message;
  AGGREX_ASSIGN(BroadcastResult sent,
                Broadcast(registry_, settings_.broadcast, model, options, *StringSink(message)));
  broadcast_state_ = std::move(sent.state);
  options.state.reset();

  const auto base = std::make_shared<MemoryModel>(model->type());
  AGGREX_ASSIGN(const Reception reception, Reception::Open(BorrowBytes(message)));
  AGGREX_TRY(reception.Decode(registry_, held.model, executor_, *base));
  AGGREX_TRY(WriteModel(kBase, *base, plan, files));
  AGGREX_TRY(Add(files, Path(kBroadcast), message));
  return base;
}

Status Folder::Announce(bool new_base) {
  Transaction files;
  AGGREX_ASSIGN(ByteSink * round, files.Add(Path(kRound)));
  AGGREX_ASSIGN(const Reference model, OpenModel(Path(new_base || !Has(kBase) ? kModel : kBase)));
  const OutputPlan plan = model.reconciled.Plan(pipeline_->type());
  AGGREX_ASSIGN(CheckpointPtr base, new_base ? WriteBase(model.model, plan, files) : model.model);
  AGGREX_ASSIGN(RoundFile file, RoundFile::Prepare(pipeline_, state_, Options(std::move(base))));
  file.output = plan;
  journal_.rounds[file.number] = {file.id, *file.base_fingerprint};
  if (journal_.rounds.size() > Journal::kRounds) journal_.rounds.erase(journal_.rounds.begin());
  AGGREX_TRY(file.Write(*round));
  AGGREX_TRY(Add(files, Path(kJournalFile), journal_));
  return files.Commit();
}

StatusOr<EditionPtr> Folder::OpenRound(bool has_contributions) {
  const int64_t number = state_.rounds + 1;
  if (!journal_.rounds.contains(number)) AGGREX_TRY(Announce(/*new_base=*/true));
  const auto edition = std::make_shared<Edition>();
  RoundFile& file = edition->file;
  AGGREX_ASSIGN(file, Read<RoundFile>(kRound));
  if (file.spec != spec_.ToString() || file.deltas != settings_.asynchronous ||
      file.buffers != settings_.buffers || file.seed != settings_.seed.value_or(file.seed)) {
    if (has_contributions) {
      Log("Round ", number, " has contributions, so it keeps its settings: ", file.spec);
    } else {
      AGGREX_TRY(Announce(/*new_base=*/false));
      AGGREX_ASSIGN(file, Read<RoundFile>(kRound));
    }
  }
  AGGREX_TRY(file.Write(*StringSink(edition->announcement)));

  AGGREX_ASSIGN(const Reference base, OpenModel(Path(Has(kBase) ? kBase : kModel)));
  edition->base = base.model;
  if (Has(kBroadcast)) {
    AGGREX_ASSIGN(edition->difference, OpenFile(Path(kBroadcast)));
    edition->previous_base = journal_.rounds.at(number - 1).base;
  }
  AGGREX_ASSIGN(PipelinePtr pipeline, file.BuildPipeline(registry_));
  RoundOptions options = Options(base.model);
  options.deltas = file.deltas;
  options.seed = file.seed;
  AGGREX_ASSIGN(edition->setup, RoundSetup::Prepare(std::move(pipeline), state_, options));
  return edition;
}

StatusOr<EditionPtr> Folder::FinalModel() {
  AGGREX_ASSIGN(const Reference model, OpenModel(Path(kModel)));
  const auto edition = std::make_shared<Edition>();
  const ValueType& type = model.model->type();
  edition->file = {
      .number = state_.rounds + 1, .type = type, .output = model.reconciled.Plan(type)};
  edition->base = model.model;
  AGGREX_TRY(edition->file.Write(*StringSink(edition->announcement)));
  return edition;
}

StatusOr<RoundResult> Folder::CloseRound(const Edition& edition, const Contributions& contributions,
                                         absl::FunctionRef<StatusOr<RoundResult>(Sink&)> finish) {
  // The state comes first, so that no model is ever seen whose round the state does not count.
  Transaction files;
  AGGREX_ASSIGN(ByteSink * state, files.Add(Path(kState)));
  AGGREX_ASSIGN(const auto model,
                ModelWriter::Create(registry_, Path(kModel), edition.file.output, files));
  AGGREX_ASSIGN(RoundResult result, finish(*model));
  AGGREX_TRY(model->Finish());
  AGGREX_TRY(result.state.Write(*state));
  for (const RoundResult::Accepted& client : result.accepted) {
    journal_.contributions[client.id] = contributions.at(client.id);
  }
  AGGREX_TRY(Add(files, Path(kJournalFile), journal_));
  AGGREX_TRY(
      Add(files, Path(absl::StrCat(kReports, "/", result.round, ".json")), ReportJson(result)));
  AGGREX_TRY(files.Commit());
  state_ = result.state;
  return result;
}

}  // namespace aggrex::net
