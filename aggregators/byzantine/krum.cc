// Krum (Blanchard et al., 2017) and Bulyan (El Mhamdi et al., 2018).
#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "aggregators/byzantine/blocks.h"
#include "aggregators/byzantine/geometry.h"
#include "core/executor.h"

namespace aggrex::byzantine {
namespace {

// Krum's scores within a cohort from which clients can be taken away.
class Scores {
 public:
  static StatusOr<Scores> Measure(Executor& executor, std::span<const Block> blocks, Cohort cohort,
                                  size_t attackers) {
    Scores scores;
    scores.attackers_ = attackers;
    AGGREX_ASSIGN(scores.geometry_, Geometry::Measure(executor, blocks, cohort));
    scores.nearest_.resize(cohort.size());
    const auto sort_row = [&](size_t i, Arena&) {
      std::vector<double>& row = scores.nearest_[i];
      row.reserve(cohort.size());
      for (size_t j = 0; j < cohort.size(); ++j) {
        if (j != i) row.push_back(scores.geometry_.SquaredDistance(i, j));
      }
      std::ranges::sort(row);
      return OkStatus();
    };
    AGGREX_TRY(executor.ForEach(cohort.size(), sort_row));
    return scores;
  }

  // For each of the m clients left, the sum of its squared distances to its m - f - 2 nearest, or
  // to one if that is fewer. Sums start afresh: subtracting an attacker's term would leave noise.
  std::vector<double> Compute() const {
    std::vector<double> scores(nearest_.size(), kGone);
    for (size_t i = 0; i < scores.size(); ++i) {
      const std::vector<double>& row = nearest_[i];
      if (row.empty()) continue;
      const size_t count = std::max(row.size(), attackers_ + 2) - attackers_ - 1;
      scores[i] = std::accumulate(row.begin(), row.begin() + count, 0.0);
    }
    return scores;
  }

  void Remove(size_t client) {
    nearest_[client].clear();
    for (size_t i = 0; i < nearest_.size(); ++i) {
      std::vector<double>& row = nearest_[i];
      if (row.empty()) continue;
      row.erase(std::ranges::lower_bound(row, geometry_.SquaredDistance(i, client)));
    }
  }

 private:
  static constexpr double kGone = std::numeric_limits<double>::infinity();

  size_t attackers_ = 0;
  Geometry geometry_;
  std::vector<std::vector<double>> nearest_;  // Sorted; empty for a client that was taken away.
};

Figures SelectionFigures(Cohort cohort, size_t attackers, std::span<const double> scores,
                         std::span<const double> chosen) {
  return {{"byzantine", static_cast<int64_t>(attackers)},
          {"scores", ById(cohort, scores)},
          {"selected", IdsWhere(cohort, [&](size_t i) { return chosen[i] != 0; })}};
}

}  // namespace

Rule Krum(std::optional<int> byzantine, size_t select) {
  return [=](RoundContext& round, std::span<const Block> blocks, Cohort cohort) -> StatusOr<Plan> {
    const size_t n = cohort.size();
    AGGREX_ASSIGN(size_t attackers, CountAttackers(byzantine, n, 2, 3));
    if (!byzantine) attackers = std::min(attackers, n - std::min(select, n));
    if (select + attackers > n) {
      return Failure("too few clients: select=", select, " with byzantine=", attackers,
                     " needs at least ", select + attackers, ", but there are ", n);
    }
    AGGREX_ASSIGN(const Scores table, Scores::Measure(*round.executor, blocks, cohort, attackers));
    const std::vector<double> scores = table.Compute();
    std::vector<double> chosen(n);
    for (int i : Lowest(scores, select)) chosen[i] = 1;
    return BlendPlan(chosen, SelectionFigures(cohort, attackers, scores, chosen));
  };
}

Rule Bulyan(std::optional<int> byzantine) {
  return [=](RoundContext& round, std::span<const Block> blocks, Cohort cohort) -> StatusOr<Plan> {
    const size_t n = cohort.size();
    AGGREX_ASSIGN(const size_t attackers, CountAttackers(byzantine, n, 4, 3));
    AGGREX_ASSIGN(Scores table, Scores::Measure(*round.executor, blocks, cohort, attackers));
    const std::vector<double> scores = table.Compute();
    const size_t picks = n - 2 * attackers;
    std::vector<double> chosen(n, attackers == 0);
    for (size_t pick = 0; attackers > 0 && pick < picks; ++pick) {
      const int best = Lowest(table.Compute(), 1)[0];
      chosen[best] = 1;
      table.Remove(best);
    }
    std::vector<Client> selected;
    for (size_t i = 0; i < n; ++i) {
      if (chosen[i] != 0) selected.push_back(cohort[i]);
    }
    const kernels::Ranks ranks{(picks - 1) / 2, 2 - picks % 2, picks - 2 * attackers};
    return Plan{[=](const Block& block, Cohort, std::span<double> out, Arena& scratch) {
                  AverageRanks(block, selected, ranks, out, nullptr, scratch);
                },
                SelectionFigures(cohort, attackers, scores, chosen)};
  };
}

}  // namespace aggrex::byzantine
