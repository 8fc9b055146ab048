// What the members of a team must agree on, and how they share a cohort's coordinates.
#pragma once

#include <atomic>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/round_setup.h"
#include "core/team.h"

namespace aggrex {

// Replaces `state` by the leader's.
Status BroadcastState(Team& team, State& state);

// Gives every member the leader's seed and round parameters. Fails if their pipelines, tensors or
// bases differ.
Status AlignWithLeader(Team& team, RoundSetup& setup);

// Adds the number of members and the bytes that each has sent to the leader's measurements.
Status MeasureTraffic(Team& team, Findings& findings);

// Stands in for the round's executor while it lives. Every member runs all of a cohort reducer's
// steps on all clients, but reads only its own blocks in surveys and in the last pass. What those
// reads leave behind is then shared: verdicts, side values, and the next state's arrays.
class CoordinateSplit final : public Executor {
 public:
  CoordinateSplit(Team& team, RoundContext& round, size_t blocks);
  CoordinateSplit(const CoordinateSplit&) = delete;
  ~CoordinateSplit() override;

  Status ForEach(size_t count, Task task) override;
  StatusOr<Statistic> Survey(std::span<const Block> blocks, size_t sums, size_t maxima,
                             Pass pass) override;

  // Runs one attempt at the round. Returns the same at all members, who then have the same
  // verdicts.
  Status Attempt(std::span<const Client> clients, absl::FunctionRef<Status()> attempt);
  // Within an attempt: runs the pass that reports this member's blocks.
  Status LastPass(absl::FunctionRef<Status()> pass);

 private:
  // Runs `work` as something that other members do not repeat step by step.
  template <typename Work>
  auto Apart(Work work);
  void ForgetNews() const;
  Status ShareNews(std::span<const Client> clients);
  StatusOr<std::map<std::string, std::string>> AlignNewArrays();
  Status CollectArray(const Array& array, std::string before);

  Team& team_;
  RoundContext& round_;
  Executor& local_;
  Team::Range own_;
  std::atomic<int> depth_ = 0;   // Above zero within a task.
  std::vector<Client> clients_;  // The round's, and then those that stages have made.
};

}  // namespace aggrex
