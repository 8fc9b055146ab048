// Rules that weigh each client by its distance from a centre: the geometric median (Pillutla et
// al., "Robust Aggregation for Federated Learning") and centred clipping (Karimireddy et al.,
// 2021).
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "aggregators/byzantine/blocks.h"
#include "aggregators/byzantine/geometry.h"
#include "core/executor.h"
#include "core/state_array.h"
#include "kernels/convert.h"

namespace aggrex::byzantine {
namespace {

// An estimate has settled once no client's share in it changes by this fraction.
constexpr double kSettled = 1e-9;
constexpr int kMostIterations = 1000;

void Normalize(std::vector<double>& shares) {
  const double largest = std::ranges::max(shares);
  for (double& share : shares) share /= largest;
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
}

// The client with the least weighted sum of distances. Each term is taken less the other client's
// distance from the centre, in a form without cancellation: else one attacker's 1e38 would swamp
// every sum, and any client could win the tie.
size_t Medoid(const Geometry& geometry, std::span<const double> weights) {
  std::vector<double> sums(geometry.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    for (size_t k = 0; k < sums.size(); ++k) {
      const double both =
          std::sqrt(geometry.SquaredDistance(i, k)) + std::sqrt(geometry.Product(k, k));
      if (both == 0) continue;
      sums[i] += weights[k] * (geometry.Product(i, i) - 2 * geometry.Product(i, k)) / both;
    }
    if (weights[i] == 0) sums[i] = INFINITY;
  }
  // Sums that only rounding tells apart, as those of two clients, are tied.
  const size_t best = Lowest(sums, 1)[0];
  const double tied =
      sums[best] + 1e-12 * (std::abs(sums[best]) + std::sqrt(geometry.Product(best, best)));
  return std::ranges::find_if(sums, [&](double sum) { return sum <= tied; }) - sums.begin();
}

// Distances from means of the clients, with no further pass over their values. Products are taken
// about one client, so that the first small steps away from it keep their digits.
class Span {
 public:
  Span(const Geometry& geometry, size_t origin) : n_(geometry.size()), products_(n_ * n_) {
    for (size_t i = 0; i < n_; ++i) {
      const double shift = geometry.Product(origin, i) - geometry.Product(origin, origin);
      for (size_t j = 0; j <= i; ++j) {
        products_[i * n_ + j] = products_[j * n_ + i] =
            (geometry.Product(i, j) - geometry.Product(origin, j)) - shift;
      }
    }
  }

  // From the sum of the clients times their `shares`, to each client.
  std::vector<double> Distances(const std::vector<double>& shares) const {
    std::vector<double> distances(n_);
    double square = 0;
    for (size_t i = 0; i < n_; ++i) {
      const double along =
          std::inner_product(shares.begin(), shares.end(), &products_[i * n_], 0.0);
      distances[i] = products_[i * n_ + i] - 2 * along;
      square += shares[i] * along;
    }
    for (double& distance : distances) distance = std::sqrt(std::max(distance + square, 0.0));
    return distances;
  }

 private:
  size_t n_;
  std::vector<double> products_;
};

StatusOr<Plan> PlanGeometricMedian(const Weiszfeld& options, const Geometry& geometry,
                                   Cohort cohort) {
  const size_t n = cohort.size();
  std::vector<double> weights(n);
  for (size_t i = 0; i < n; ++i) {
    if (!geometry.OutOfReach(i)) weights[i] = options.weighted ? cohort[i].weight() : 1;
  }
  if (std::ranges::max(weights) == 0) return Failure("the total weight is zero");
  Normalize(weights);

  const size_t medoid = Medoid(geometry, weights);
  const Span span(geometry, medoid);
  std::vector<double> shares = options.from_mean ? weights : std::vector<double>(n);
  if (!options.from_mean) shares[medoid] = 1;
  std::vector<double> distances = span.Distances(shares);
  int64_t iterations = 1;
  for (bool settled = false; !settled && iterations < options.iterations.value_or(kMostIterations);
       ++iterations) {
    std::vector<double> next(n);
    for (size_t i = 0; i < n; ++i) next[i] = weights[i] / std::max(distances[i], options.smoothing);
    Normalize(next);
    settled = std::ranges::equal(next, shares, [&](double now, double before) {
      return std::abs(now - before) <= (options.iterations ? 0 : kSettled * now);
    });
    shares = std::move(next);
    distances = span.Distances(shares);
  }
  return BlendPlan(shares, {{"iterations", iterations},
                            {"scores", ById(cohort, distances)},
                            {"shares", ById(cohort, shares)}});
}

// Running statistics have no centre: a step in the last round's direction could make a variance
// negative, where a step toward the clients cannot.
View CentreOf(const StateArray& centre, const RoundContext& round, const Block& block) {
  return StateArray::Covers(block) ? centre.Before(round, block) : View{};
}

StatusOr<std::vector<double>> DistancesFrom(const StateArray& centre, const RoundContext& round,
                                            std::span<const Block> blocks, Cohort cohort) {
  const auto pass = [&](const Block& block, Statistic& part, Arena& scratch) {
    for (size_t i = 0; block.is_float() && i < cohort.size(); ++i) {
      const Arena::Scope scope(scratch);
      const View row = cohort[i].Read(block, scratch);
      const double square = kernels::SquaredDistance(row, CentreOf(centre, round, block));
      if (!std::isfinite(square)) cohort[i].CheckFinite(block, row);
      part.sums[i] = square < kOutOfReach ? square : kOutOfReach;
    }
    return OkStatus();
  };
  AGGREX_ASSIGN(Statistic total, round.executor->Survey(blocks, cohort.size(), 0, pass));
  for (double& sum : total.sums) sum = std::sqrt(sum);
  return std::move(total.sums);
}

}  // namespace

Rule GeometricMedian(Weiszfeld options) {
  return [=](RoundContext& round, std::span<const Block> blocks, Cohort cohort) -> StatusOr<Plan> {
    AGGREX_ASSIGN(const Geometry geometry, Geometry::Measure(*round.executor, blocks, cohort));
    return PlanGeometricMedian(options, geometry, cohort);
  };
}

Rule CenteredClip(double radius, const Stage& stage, std::span<const Block> all_blocks) {
  return [radius, centre = StateArray(stage.Key("centre"), all_blocks)](
             RoundContext& round, std::span<const Block> blocks, Cohort cohort) -> StatusOr<Plan> {
    AGGREX_TRY(centre.Renew(round));
    AGGREX_ASSIGN(const auto distances, DistancesFrom(centre, round, blocks, cohort));
    // A clipped client is a mean of itself and the centre.
    std::vector<double> kept;
    double held_back = 0;
    for (double distance : distances) {
      kept.push_back(distance < kernels::kFarthest ? radius / std::max(distance, radius) : 0);
      held_back += 1 - kept.back();
    }
    const std::vector<std::string> clipped =
        IdsWhere(cohort, [&](size_t i) { return kept[i] < 1; });
    Plan plan;
    plan.reduce = [&round, &centre, kept, held_back](const Block& block, Cohort clients,
                                                     std::span<double> out, Arena& scratch) {
      View anchor = CentreOf(centre, round, block);
      anchor.scale = held_back;
      Blend(block, clients, kept, out, scratch, anchor);
      if (!StateArray::Covers(block)) return;
      kernels::RoundTo(centre.dtype(), out.data(), out.size(), centre.After(round, block));
    };
    plan.figures = {{"clipped", clipped},
                    {"clipped_count", static_cast<int64_t>(clipped.size())},
                    {"scores", ById(cohort, distances)}};
    return plan;
  };
}

}  // namespace aggrex::byzantine
