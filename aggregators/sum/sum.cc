// The reducers sum and mean.
#include "aggregators/sum/accumulators.h"
#include "aggregators/sum/sum.pb.h"
#include "core/plugin.h"

namespace aggrex {

Status ZeroWeightError() {
  return absl::NotFoundError(
      "the clients' total weight is zero; write mean(no_nan_division=true) to allow that");
}

namespace {

class Sum final : public Process {
 public:
  Sum(std::span<const Block> blocks, Division division) : blocks_(blocks), division_(division) {}

  std::span<const Block> blocks() const override { return blocks_; }
  AccumulatorPtr Zero(const RoundContext& /*round*/, const Block& block,
                      Arena& memory) const override {
    return block.is_float() ? FloatAccumulator(block, division_, memory)
                            : IntegerAccumulator(block, division_);
  }
  Status Update(RoundContext& /*round*/, const Totals& totals,
                Findings& /*findings*/) const override {
    return division_ == Division::kByWeight && totals.weight == 0 ? ZeroWeightError() : OkStatus();
  }

 private:
  std::span<const Block> blocks_;
  Division division_;
};

StatusOr<ProcessPtr> MakeSum(const SumConfig& /*config*/, Builder& builder) {
  AGGREX_TRY(builder.Declare({.linear = true}));
  return std::make_unique<Sum>(builder.MakeBlocks(/*additive=*/true), Division::kNone);
}

StatusOr<ProcessPtr> MakeMean(const MeanConfig& config, Builder& builder) {
  AGGREX_TRY(builder.Declare({.linear = true,
                              .shift_equivariant = true,
                              .needs_floats = true,
                              .weighted = true,
                              .takes_partial_clients = true}));
  return std::make_unique<Sum>(builder.MakeBlocks(), config.no_nan_division()
                                                         ? Division::kByWeightOrZero
                                                         : Division::kByWeight);
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("sum mean", registrar) {
  using aggrex::Kind;
  registrar.AddStage(Kind::kReducer, "sum", "Adds the clients up, with the same bits in any order.",
                     aggrex::MakeSum);
  registrar.AddStage(Kind::kReducer, "mean", "The weighted mean, with the same bits in any order.",
                     aggrex::MakeMean);
}
