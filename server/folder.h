// The server's folder: the model, the state and the open round. Each step is one transaction, so a
// server that is killed resumes before it or after it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/descriptor.h"
#include "core/split_files.h"
#include "server/journal.h"
#include "server/settings.h"

namespace aggrex::net {

// What clients get in one round. Immutable, and readable after the folder has moved on.
struct Edition {
  RoundFile file;
  std::string announcement;  // The same as bytes.
  CheckpointPtr base;
  // The coded broadcast that makes the base from the model with this fingerprint; or null.
  ByteSourcePtr difference;
  uint64_t previous_base = 0;
  // Null after the last round, when `file` only describes the final model.
  std::shared_ptr<const RoundSetup> setup;

  const Pipeline& pipeline() const { return *setup->pipeline; }
  bool masked() const { return setup && pipeline().Any(&Traits::interactive); }
};
using EditionPtr = std::shared_ptr<const Edition>;

// Not thread-safe.
class Folder {
 public:
  // Both must outlive it.
  Folder(Registry& registry, const Settings& settings) : registry_(registry), settings_(settings) {}

  // Locks the folder, and resumes its run or begins one. Settings that do not suit the model or the
  // state are refused before anything is written.
  Status Open();

  const Journal& journal() const { return journal_; }
  const State& state() const { return state_; }
  std::string Path(std::string_view name) const;

  // The round after those that the state counts. One that is on disk already stays as it is if it
  // has contributions, whatever the settings now say.
  StatusOr<EditionPtr> OpenRound(bool has_contributions);
  StatusOr<EditionPtr> FinalModel();

  // Stores the result that `finish` gives, and notes the contributions that it accepts.
  StatusOr<RoundResult> CloseRound(const Edition& edition, const Contributions& contributions,
                                   absl::FunctionRef<StatusOr<RoundResult>(Sink&)> finish);

 private:
  bool Has(std::string_view name) const;
  StatusOr<Reference> OpenModel(const std::string& path) const;
  template <typename T>
  StatusOr<T> Read(std::string_view name) const;
  Status WriteModel(std::string_view name, const Checkpoint& model, const OutputPlan& plan,
                    Transaction& files) const;
  RoundOptions Options(CheckpointPtr base) const;

  Status Begin();
  Status Resume();
  Status Configure(const CheckpointPtr& model);
  Status Announce(bool new_base);
  StatusOr<CheckpointPtr> WriteBase(const CheckpointPtr& model, const OutputPlan& plan,
                                    Transaction& files);

  Registry& registry_;
  const Settings& settings_;
  Descriptor lock_;
  std::shared_ptr<Executor> executor_;
  Spec spec_;
  PipelinePtr pipeline_;
  Journal journal_;
  State state_;
  std::optional<State> broadcast_state_;
};

}  // namespace aggrex::net
