// Bases for stages that wrap the rest of a pipeline.
#pragma once

#include <functional>
#include <span>

#include "core/process.h"

namespace aggrex {

// Forwards every step. Override those that the stage changes, and call these for the rest.
class Wrapper : public Process {
 public:
  Wrapper(Stage stage, ProcessPtr inner);

  std::span<const Block> blocks() const override;
  void Initialize(Record& state) const override;
  Status Prepare(RoundContext& round) const override;
  Status Work(const RoundContext& round, std::span<Client> clients) const override;
  Status Admit(RoundContext& round, std::span<Client> clients) const override;
  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override;
  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override;

 protected:
  const Stage& stage() const { return stage_; }

 private:
  Stage stage_;
  ProcessPtr inner_;
};

// An accumulator like `inner` whose reported block then passes through `finish`.
AccumulatorPtr AfterReport(AccumulatorPtr inner, std::function<Status(Aggregate&, Arena&)> finish);

}  // namespace aggrex
