#include "core/job_files.h"

#include <sys/stat.h>

#include <cerrno>
#include <map>

#include "core/page.h"
#include "core/report.h"
#include "core/team_round.h"
#include "core/text.h"

namespace aggrex {
namespace {

using FileId = std::pair<uint64_t, uint64_t>;

std::optional<FileId> IdOf(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return FileId(info.st_dev, info.st_ino);
}

Status IsAnInput(const std::string& path) {
  return BadUsage(Quote(path), " is one of the inputs, and would be overwritten");
}

// Paths that differ may still name one file, so they are compared by inode.
Status CheckPaths(const Job& job, std::map<FileId, const std::string*>& inputs) {
  for (const std::string& path : job.inputs) {
    const std::optional<FileId> id = IdOf(path);
    if (!id) continue;
    const auto [first, added] = inputs.emplace(*id, &path);
    if (added || !job.round.empty()) continue;  // A round rejects a repeated message by its id.
    if (*first->second == path) return BadUsage("the input ", Quote(path), " is given twice");
    return BadUsage("the inputs ", Quote(*first->second), " and ", Quote(path),
                    " are the same file, which would count twice");
  }
  const std::optional<FileId> base = IdOf(job.base);
  for (const std::string* path : {&job.output, &job.state, &job.report}) {
    const std::optional<FileId> id = IdOf(*path);
    if (id && inputs.contains(*id)) return IsAnInput(*path);
    if (id && id == base && path != &job.output) {
      return BadUsage(Quote(*path), " is the base, and would be overwritten");
    }
  }
  return OkStatus();
}

// The output of a member that does not lead.
class NoOutput final : public Sink {
 public:
  Status Write(std::span<const Segment> /*segments*/, const std::byte* /*data*/) override {
    return Failure("only rank 0 writes the output");
  }
};

}  // namespace

JobFiles::JobFiles(Registry& registry, const Job& job, Team* team)
    : registry_(registry), job_(job), team_(team), reader_(registry, {job.state_dict}) {}

bool JobFiles::leads() const { return team_ == nullptr || team_->leads(); }

StatusOr<std::unique_ptr<JobFiles>> JobFiles::Claim(Registry& registry, const Job& job,
                                                    Team* team) {
  std::unique_ptr<JobFiles> files(new JobFiles(registry, job, team));
  AGGREX_TRY(CheckPaths(job, files->inputs_));
  ExpectOpenFiles(job.inputs.size());
  if (files->leads()) AGGREX_TRY(files->ClaimOutputs());
  // The others wait, since the leader may have had to restore the base.
  if (team != nullptr) AGGREX_TRY(team->Settle(OkStatus()));
  return files;
}

Status JobFiles::ClaimOutputs() {
  for (const std::string* path : {&job_.state, &job_.base, &job_.output, &job_.report}) {
    if (path->empty()) continue;
    const StatusOr<bool> finished = RecoverFile(*path);
    AGGREX_TRY(At(finished.status(), Quote(*path)));
    recovered_ |= *finished;
  }
  // The state comes first, so that no output is ever seen whose round the state does not count.
  if (!job_.state.empty()) {
    AGGREX_ASSIGN(state_, transaction_.Add(job_.state));
  }
  if (!job_.report.empty()) {
    AGGREX_ASSIGN(report_, transaction_.Add(job_.report));
  }
  return OkStatus();
}

StatusOr<StoredModelPtr> JobFiles::OpenBase() {
  if (job_.base.empty()) return nullptr;
  StatusOr<StoredModelPtr> base = reader_.Open(job_.base);
  AGGREX_TRY(At(base.status(), "the base ", Quote(job_.base)));
  return base;
}

StatusOr<State> JobFiles::ReadState(const Pipeline& pipeline) {
  AGGREX_ASSIGN(State state, leads() ? ReadStateFile(pipeline) : State());
  if (team_ != nullptr) AGGREX_TRY(BroadcastState(*team_, state));
  return state;
}

StatusOr<State> JobFiles::ReadStateFile(const Pipeline& pipeline) {
  if (job_.state.empty()) {
    if (const StageInfo* spender = pipeline.Any(&Traits::needs_ledger)) {
      return BadUsage(Quote(spender->stage.label),
                      " enforces a privacy budget, so it needs --state FILE for its ledger");
    }
    const StageInfo* learner = pipeline.Any(&Traits::learns);
    if (learner == nullptr) return pipeline.Initialize();
    return BadUsage(Quote(learner->stage.label),
                    " learns from round to round, so it needs --state FILE");
  }
  if (!IdOf(job_.state) && errno == ENOENT) return pipeline.Initialize();
  const auto read = [&]() -> StatusOr<State> {
    AGGREX_ASSIGN(ByteSourcePtr file, reader_.files().Open(job_.state));
    AGGREX_ASSIGN(State state, State::Read(std::move(file)));
    AGGREX_TRY(pipeline.CheckState(state));
    return state;
  };
  StatusOr<State> state = read();
  AGGREX_TRY(At(state.status(), "the state ", Quote(job_.state)));
  return state;
}

StatusOr<Sink*> JobFiles::CreateOutput(const OutputPlan& plan) {
  static NoOutput none;
  if (!leads()) return &none;
  AGGREX_ASSIGN(output_, ModelWriter::Create(registry_, job_.output, plan, transaction_));
  for (const std::string& path : transaction_.Paths()) {
    const std::optional<FileId> id = IdOf(path);
    if (id && inputs_.contains(*id)) return IsAnInput(path);
  }
  return output_.get();
}

StatusOr<ByteSink*> JobFiles::CreatePlainOutput() {
  plain_output_.reset();
  AGGREX_ASSIGN(plain_output_, NewFile::Create(job_.output));
  return plain_output_.get();
}

Status JobFiles::Commit(RoundResult& result) {
  if (team_ != nullptr) AGGREX_TRY(MeasureTraffic(*team_, result.findings));
  if (recovered_) {
    result.findings.notes.emplace_back(
        "An earlier round was interrupted while it replaced its files. It was completed first, and "
        "this round follows it.");
  }
  if (output_ != nullptr) AGGREX_TRY(output_->Finish());
  if (state_ != nullptr) AGGREX_TRY(result.state.Write(*state_));
  const auto render = IsPageName(job_.report) ? ReportPage : ReportJson;
  if (report_ != nullptr) AGGREX_TRY(report_->Write(0, AsBytes(render(result))));
  AGGREX_TRY(reader_.files().CheckUnchanged());
  if (job_.progress) AGGREX_TRY(job_.progress(1, 1));
  if (team_ != nullptr) AGGREX_TRY(team_->Settle(OkStatus()));
  return plain_output_ != nullptr ? plain_output_->Commit() : transaction_.Commit();
}

}  // namespace aggrex
