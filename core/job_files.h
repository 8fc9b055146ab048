// The files of one round at the server: what it reads, and what it replaces as one.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/format.h"
#include "core/job.h"

namespace aggrex {

// Until Commit, no file is written or replaced. Errors name the path.
class JobFiles {
 public:
  // Refuses paths that collide, finishes a round that was interrupted, and locks the state file.
  // `registry` and `job` must outlive the result. All members of a `team` call every method, and
  // the leader alone touches the state, the report and the output.
  static StatusOr<std::unique_ptr<JobFiles>> Claim(Registry& registry, const Job& job,
                                                   Team* team = nullptr);

  // Opens the inputs; reader().files() opens those that are not models.
  ModelReader& reader() { return reader_; }
  // Null if the job has no base.
  StatusOr<StoredModelPtr> OpenBase();
  // The stored state, or the pipeline's first. BadUsage if it needs a file and the job has none.
  StatusOr<State> ReadState(const Pipeline& pipeline);
  // The sink lives as long as this. A job whose result stays in memory does not call it.
  StatusOr<Sink*> CreateOutput(const OutputPlan& plan);
  // Instead, at the leader: an output that is not a model. Each call drops the last one's sink.
  StatusOr<ByteSink*> CreatePlainOutput();

  // Checks that no input has changed, and replaces the state, then the report and the output. Adds
  // a note to `result` if Claim finished an earlier round.
  Status Commit(RoundResult& result);

 private:
  JobFiles(Registry& registry, const Job& job, Team* team);
  bool leads() const;
  Status ClaimOutputs();
  StatusOr<State> ReadStateFile(const Pipeline& pipeline);

  Registry& registry_;
  const Job& job_;
  Team* team_;
  std::map<std::pair<uint64_t, uint64_t>, const std::string*> inputs_;  // By device and inode.
  ModelReader reader_;
  Transaction transaction_;
  ByteSink* state_ = nullptr;
  ByteSink* report_ = nullptr;
  std::unique_ptr<ModelWriter> output_;
  std::unique_ptr<NewFile> plain_output_;
  bool recovered_ = false;
};

}  // namespace aggrex
