#include "core/job_files.h"

#include <sys/stat.h>

#include <cerrno>
#include <map>

#include "core/report.h"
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

}  // namespace

JobFiles::JobFiles(Registry& registry, const Job& job)
    : registry_(registry), job_(job), reader_(registry, {job.state_dict}) {}

StatusOr<std::unique_ptr<JobFiles>> JobFiles::Claim(Registry& registry, const Job& job) {
  std::unique_ptr<JobFiles> files(new JobFiles(registry, job));
  AGGREX_TRY(CheckPaths(job, files->inputs_));
  ExpectOpenFiles(job.inputs.size());
  for (const std::string* path : {&job.state, &job.base, &job.output, &job.report}) {
    if (path->empty()) continue;
    const StatusOr<bool> finished = RecoverFile(*path);
    AGGREX_TRY(At(finished.status(), Quote(*path)));
    files->recovered_ |= *finished;
  }
  // The state comes first, so that no output is ever seen whose round the state does not count.
  if (!job.state.empty()) {
    AGGREX_ASSIGN(files->state_, files->transaction_.Add(job.state));
  }
  if (!job.report.empty()) {
    AGGREX_ASSIGN(files->report_, files->transaction_.Add(job.report));
  }
  return files;
}

StatusOr<StoredModelPtr> JobFiles::OpenBase() {
  if (job_.base.empty()) return nullptr;
  StatusOr<StoredModelPtr> base = reader_.Open(job_.base);
  AGGREX_TRY(At(base.status(), "the base ", Quote(job_.base)));
  return base;
}

StatusOr<State> JobFiles::ReadState(const Pipeline& pipeline) {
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
  AGGREX_ASSIGN(output_, ModelWriter::Create(registry_, job_.output, plan, transaction_));
  for (const std::string& path : transaction_.Paths()) {
    const std::optional<FileId> id = IdOf(path);
    if (id && inputs_.contains(*id)) return IsAnInput(path);
  }
  return output_.get();
}

Status JobFiles::Commit(RoundResult& result) {
  if (recovered_) {
    result.findings.notes.emplace_back(
        "An earlier round was interrupted while it replaced its files. It was completed first, and "
        "this round follows it.");
  }
  if (output_ != nullptr) AGGREX_TRY(output_->Finish());
  if (state_ != nullptr) AGGREX_TRY(result.state.Write(*state_));
  if (report_ != nullptr) AGGREX_TRY(report_->Write(0, AsBytes(ReportJson(result))));
  AGGREX_TRY(reader_.files().CheckUnchanged());
  if (job_.progress) AGGREX_TRY(job_.progress(1, 1));
  return transaction_.Commit();
}

}  // namespace aggrex
