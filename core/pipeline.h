// A spec bound to a value type and checked.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/spec.h"
#include "core/state.h"

namespace aggrex {

struct PipelineOptions {
  // Globs of more tensors to treat as running statistics.
  std::vector<std::string> buffers;
  // For clients that hold only some tensors: a number per tensor, equal where the same clients hold
  // them. Tensors of different groups share no block. Empty if every client holds all.
  std::vector<int> groups;
};

struct StageInfo {
  Stage stage;
  StageSpec spec;
  Traits traits;
  int parent = -1;  // The stage that wraps this one.
  std::vector<int> tensors;
  const Process* process = nullptr;  // What its factory made; null for a codec.
};

// Immutable; serves any number of rounds. The registry must outlive it.
class Pipeline {
 public:
  // BadUsage if the stages do not fit the type or each other.
  static StatusOr<std::shared_ptr<const Pipeline>> Build(Registry& registry, Spec spec,
                                                         ValueType type,
                                                         PipelineOptions options = {});

  const Spec& spec() const { return spec_; }
  const ValueType& type() const { return type_; }
  const PipelineOptions& options() const { return options_; }
  const Process& process() const { return *process_; }
  std::span<const Block> blocks() const { return process_->blocks(); }
  // Each after the stage that wraps it.
  const std::deque<StageInfo>& stages() const { return stages_; }
  const std::vector<Side>& sides() const { return sides_; }

  // The first stage with the trait, or null.
  const StageInfo* Any(bool Traits::* trait) const;
  bool All(bool Traits::* trait) const;

  // The state before the first round.
  State Initialize() const;
  // `record` marked as this pipeline's state after `rounds` rounds.
  State MakeState(int64_t rounds, Record record) const;
  // Fails, naming the difference, for state that another pipeline or model wrote.
  Status CheckState(const State& state) const;

 private:
  friend class StageBuilder;
  Pipeline() = default;
  std::vector<std::string> StageNames() const;
  uint64_t Layout() const;

  Spec spec_;
  ValueType type_;
  PipelineOptions options_;
  std::vector<Block> blocks_;
  std::deque<StageInfo> stages_;
  std::vector<Side> sides_;
  ProcessPtr process_;
};
using PipelinePtr = std::shared_ptr<const Pipeline>;

}  // namespace aggrex
