// Steps 4 to 7 of a round: one pass over the blocks of clients that have been admitted.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/round_setup.h"

namespace aggrex {

// Every client is read to its end even after one is rejected or a report fails, because a bad one
// found later may be the cause. After a rejection, what was written means nothing.
class BlockPass {
 public:
  // Adds the clients to a running sum of every block.
  Status Accumulate(std::span<const AccumulatorPtr> totals) const;

  // Each of these ends the round's sums. With a team, only the leader writes.

  // Sums, reports and writes each block before the next. `counted` clients are in the result.
  Status Report(size_t counted, Sink& output) const;
  // The same for a team whose members have different clients, or have all and split the blocks.
  Status ReportByClients(size_t counted, Sink& output) const;
  Status ReportByCoordinates(Sink& output) const;
  // Hands over the saved sums instead.
  Status Save(Round::SaveSum save) const;

  const RoundSetup& setup;
  std::span<const Client> clients;
  std::span<const Round::Part> parts;
  // The sums of earlier clients, by block; empty if there are none.
  std::span<const AccumulatorPtr> resident;

 private:
  using Window = absl::FunctionRef<Status(std::span<const Block>, std::span<Accumulator* const>)>;

  Executor& executor() const { return *setup.context.executor; }
  bool Spoiled() const;
  Accumulator& Start(const Block& block, Arena& memory, AccumulatorPtr& owner) const;
  Status Fold(const Block& block, Accumulator& total, Arena& scratch) const;
  Status Emit(const Block& block, Accumulator& total, size_t counted, Sink& output,
              Arena& scratch) const;
  // Gives Fold's error, and leaves Emit's in `report`.
  Status FoldAndEmit(const Block& block, size_t counted, Sink& output, Arena& scratch,
                     Status& report) const;
  // Sums a few blocks at a time, over the team if there is one, and gives them to the leader.
  Status InWindows(Window use) const;
  StatusOr<std::vector<std::string>> SaveAll(std::span<Accumulator* const> totals) const;
};

}  // namespace aggrex
