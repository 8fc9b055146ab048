#include "aggregators/privacy/ledger.h"

#include <cmath>

#include "core/text.h"

namespace aggrex::privacy {
namespace {

double NumberOr(const Record& record, const std::string& key, double absent) {
  const auto found = record.numbers.find(key);
  return found == record.numbers.end() ? absent : found->second;
}

}  // namespace

renyi::Line Ledger::AfterRound(const Record& state) const {
  return {NumberOr(state, stage_.Key("spent_slope"), 0) + terms_.cost.slope,
          NumberOr(state, stage_.Key("spent_offset"), 0) + terms_.cost.offset};
}

Status Ledger::Allow(const Record& state) const {
  const double delta = NumberOr(state, stage_.Key("delta"), 1);
  if (terms_.delta > delta) {
    return BadUsage("the privacy ledger was kept at delta=", NumberText(delta),
                    "; a larger delta would lower epsilon and so refund budget");
  }
  const double epsilon = renyi::Epsilon(AfterRound(state), terms_.orders, terms_.delta);
  if (terms_.max_epsilon && !(epsilon <= *terms_.max_epsilon)) {
    return Failure("the privacy budget is spent: this round would bring epsilon to ", epsilon,
                   ", past max_epsilon=", NumberText(*terms_.max_epsilon));
  }
  return OkStatus();
}

Status Ledger::Charge(RoundContext& round, Findings& findings) const {
  const renyi::Line spent = AfterRound(round.state);
  round.next_state.numbers[stage_.Key("spent_slope")] = spent.slope;
  round.next_state.numbers[stage_.Key("spent_offset")] = spent.offset;
  round.next_state.numbers[stage_.Key("delta")] = terms_.delta;

  auto& measured = findings.measurements[stage_.label];
  measured["epsilon"] = renyi::Epsilon(spent, terms_.orders, terms_.delta);
  measured["delta"] = terms_.delta;
  findings.notes.push_back(
      std::isinf(spent.slope) ? "A round ran without noise, so no epsilon holds."
      : round.number == 1
          ? "epsilon covers this round alone; later rounds add to it only through a state file."
          : absl::StrCat("epsilon covers all ", round.number, " rounds of this state."));
  if (terms_.sampled_cost.empty()) return OkStatus();

  const Array sampled = Array::Uninitialized(DType::kF64, terms_.sampled_cost.size());
  std::ranges::copy(terms_.sampled_cost, sampled.as<double>().begin());
  const std::string key = stage_.Key("spent_if_sampled");
  if (const auto before = round.state.arrays.find(key); before != round.state.arrays.end()) {
    if (before->second.dtype != sampled.dtype || before->second.size != sampled.size) {
      return BadInput("the state's privacy ledger is malformed");
    }
    for (size_t i = 0; i < sampled.size; ++i)
      sampled.as<double>()[i] += before->second.as<double>()[i];
  }
  round.next_state.arrays[key] = sampled;
  if (terms_.states_sampled) {
    measured["epsilon_if_sampled"] = std::min(renyi::Epsilon(sampled.as<double>(), terms_.delta),
                                              std::get<double>(measured["epsilon"]));
    findings.notes.emplace_back(
        "epsilon_if_sampled holds only if each client was sampled from the population "
        "independently and in secret, which aggrex cannot check.");
  }
  return OkStatus();
}

}  // namespace aggrex::privacy
