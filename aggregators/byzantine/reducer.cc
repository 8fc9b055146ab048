// The process that runs any robust rule, and the rule that needs no look at whole values.
#include <algorithm>
#include <any>
#include <utility>

#include "aggregators/byzantine/blocks.h"
#include "aggregators/byzantine/rules.h"

namespace aggrex::byzantine {
namespace {

class FloatBlock final : public Accumulator {
 public:
  FloatBlock(const Plan& plan, const Block& block, Arena& memory)
      : plan_(plan), block_(block), result_(memory.Allocate<double>(block.size)) {}

  Status Accumulate(Cohort cohort, Arena& scratch) override {
    plan_.reduce(block_, cohort, result_, scratch);
    return OkStatus();
  }
  Status Report(Aggregate& out, Arena&) override {
    out.floats = result_;
    return OkStatus();
  }

 private:
  const Plan& plan_;
  const Block& block_;
  std::span<double> result_;
};

class LowerMedian final : public Accumulator {
 public:
  LowerMedian(const Block& block, Arena& memory)
      : block_(block), result_(memory.Allocate<Int128>(block.size)) {}

  Status Accumulate(Cohort cohort, Arena& scratch) override {
    constexpr size_t kMostValues = size_t{1} << 21;  // Held at a time.
    const size_t n = cohort.size(), slice = std::clamp<size_t>(kMostValues / n, 1, block_.size);
    const std::span<Int128> columns = scratch.Allocate<Int128>(slice * n);
    for (size_t offset = 0; offset < block_.size; offset += slice) {
      const size_t size = std::min(slice, block_.size - offset);
      for (size_t i = 0; i < n; ++i) {
        const Arena::Scope scope(scratch);
        const std::span<const Int128> row = cohort[i].ReadIntegers(block_, scratch);
        for (size_t k = 0; k < size; ++k) columns[k * n + i] = row[offset + k];
      }
      for (size_t k = 0; k < size; ++k) {
        Int128* column = &columns[k * n];
        std::nth_element(column, column + (n - 1) / 2, column + n);
        result_[offset + k] = column[(n - 1) / 2];
      }
    }
    return OkStatus();
  }
  Status Report(Aggregate& out, Arena&) override {
    out.integers = result_;
    return OkStatus();
  }

 private:
  const Block& block_;
  std::span<Int128> result_;
};

class Reducer final : public Process {
 public:
  Reducer(Stage stage, std::span<const Block> blocks, Rule rule)
      : stage_(std::move(stage)), blocks_(blocks), rule_(std::move(rule)) {}

  std::span<const Block> blocks() const override { return blocks_; }

  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    if (clients.empty()) return Failure(stage_.label, ": there are no clients");
    StatusOr<Plan> plan = rule_(round, blocks_, clients);
    if (!plan.ok()) return At(plan.status(), stage_.label);
    round.locals[stage_.Key("plan")] = *std::move(plan);
    return OkStatus();
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    if (!block.is_float()) return std::make_unique<LowerMedian>(block, memory);
    return std::make_unique<FloatBlock>(PlanOf(round), block, memory);
  }

  Status Update(RoundContext& round, const Totals&, Findings& findings) const override {
    const Plan& plan = PlanOf(round);
    Figures& figures = findings.measurements[stage_.label] = plan.figures;
    if (plan.late_figures) figures.merge(plan.late_figures());
    return OkStatus();
  }

 private:
  const Plan& PlanOf(const RoundContext& round) const {
    return std::any_cast<const Plan&>(round.locals.at(stage_.Key("plan")));
  }

  Stage stage_;
  std::span<const Block> blocks_;
  Rule rule_;
};

// Each client's share of trimmed values, and the clients for whom it is unusually high.
Figures TrimFigures(Cohort cohort, std::span<const Block> blocks, size_t drop, Side trimmed) {
  double values = 0;
  for (const Block& block : blocks) values += block.is_float() ? block.size : 0;
  std::vector<double> shares;
  for (const Client& client : cohort) {
    shares.push_back(client.side(trimmed.slot).value_or(0) / std::max(values, 1.0));
  }
  const double usual = 2.0 * drop / cohort.size();
  return {{"scores", ById(cohort, shares)},
          {"trimmed", IdsWhere(cohort, [&](size_t i) { return shares[i] > (usual + 1) / 2; })}};
}

}  // namespace

ProcessPtr MakeReducer(const Stage& stage, std::span<const Block> blocks, Rule rule) {
  return std::make_unique<Reducer>(stage, blocks, std::move(rule));
}

Rule TrimmedMean(double fraction, Side trimmed) {
  return [=](RoundContext&, std::span<const Block> blocks, Cohort cohort) {
    const size_t n = cohort.size();
    // The slack makes 0.29 of 100 clients 29, as typed; in binary it is just short.
    const size_t drop = std::min(static_cast<size_t>(fraction * n + 1e-9), (n - 1) / 2);
    Plan plan;
    plan.reduce = [=](const Block& block, Cohort clients, std::span<double> out, Arena& scratch) {
      const std::span<int64_t> outside = scratch.Allocate<int64_t>(n);
      std::ranges::fill(outside, 0);
      AverageRanks(block, clients, {drop, n - 2 * drop}, out, outside.data(), scratch);
      for (size_t i = 0; i < n; ++i) clients[i].Note(trimmed, outside[i]);
    };
    plan.figures = {{"trimmed_per_side", static_cast<int64_t>(drop)}};
    plan.late_figures = [=, clients = std::vector(cohort.begin(), cohort.end())] {
      return TrimFigures(clients, blocks, drop, trimmed);
    };
    return plan;
  };
}

StatusOr<size_t> CountAttackers(std::optional<int> byzantine, size_t clients, size_t factor,
                                size_t extra) {
  const size_t stated = byzantine.value_or(0), needed = factor * stated + extra;
  if (clients < needed) {
    return Failure("too few clients: byzantine=", stated, " needs at least ", needed, " (", factor,
                   "f+", extra, "), but there are ", clients);
  }
  return byzantine ? stated : (clients - extra) / factor;
}

std::map<std::string, double> ById(Cohort cohort, std::span<const double> numbers) {
  std::map<std::string, double> by_id;
  for (size_t i = 0; i < cohort.size(); ++i) {
    by_id.emplace_hint(by_id.end(), cohort[i].id(), numbers[i]);
  }
  return by_id;
}

std::vector<std::string> IdsWhere(Cohort cohort, const std::function<bool(size_t)>& chosen) {
  std::vector<std::string> ids;
  for (size_t i = 0; i < cohort.size(); ++i) {
    if (chosen(i)) ids.push_back(cohort[i].id());
  }
  return ids;
}

}  // namespace aggrex::byzantine
