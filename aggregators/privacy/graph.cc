#include "aggregators/privacy/graph.h"

#include <algorithm>
#include <cmath>

namespace aggrex::secagg {
namespace {

// Up to here, one colluder more than expected would void a ring's bounds.
constexpr int64_t kLargestSmallCohort = 100;
constexpr int64_t kMaxNeighbours = 1024;
constexpr int64_t kMaxCohort = 1'000'000;

// The slack keeps 0.07 * 100 at 7.
int64_t Share(double fraction, int64_t clients) { return std::ceil(fraction * clients - 1e-9); }

double LogChoose(int64_t n, int64_t k) {
  if (k < 0 || k > n) return -INFINITY;
  int sign = 0;
  return lgamma_r(n + 1.0, &sign) - lgamma_r(k + 1.0, &sign) - lgamma_r(n - k + 1.0, &sign);
}

// The probability of `hits` marked ones among `draws` from `all`.
double Hypergeometric(int64_t all, int64_t marked, int64_t draws, int64_t hits) {
  return std::exp(LogChoose(marked, hits) + LogChoose(all - marked, draws - hits) -
                  LogChoose(all, draws));
}

// The least threshold that is safe on a ring with k neighbours, if the ring is safe at all.
std::optional<int64_t> RingThreshold(int64_t n, int64_t k, int64_t corrupt, int64_t dropped) {
  // Two gaps of k/2 clients, each corrupt or gone, would cut the honest ones in two.
  const double cut =
      n * (n - k - 1) / 2.0 * std::exp(LogChoose(corrupt + dropped, k) - LogChoose(n, k));
  if (cut >= 0x1p-41) return std::nullopt;
  int64_t threshold = k + 1;
  for (double exposed = 0; threshold > 2; --threshold) {
    exposed += Hypergeometric(n - 1, corrupt, k, threshold - 1);
    if (n * exposed >= 0x1p-41) break;
  }
  double lost = 0;
  for (int64_t left = 0; left < threshold; ++left) {
    lost += Hypergeometric(n - 1, n - 1 - dropped, k, left);
  }
  return n * lost < 0x1p-30 ? std::optional(threshold) : std::nullopt;
}

Graph Make(int64_t clients, int64_t neighbours, int64_t threshold, int64_t fewest_summed) {
  return {static_cast<uint32_t>(clients), static_cast<uint32_t>(neighbours),
          static_cast<uint32_t>(threshold), static_cast<uint32_t>(fewest_summed)};
}

}  // namespace

Status Tolerance::Check() const {
  if (!(dropouts >= 0 && dropouts < 0.5)) return BadUsage("dropouts must be from 0 to below 0.5");
  if (!(colluders >= 0 && colluders < 0.5))
    return BadUsage("colluders must be from 0 to below 0.5");
  if (min_clients < 2)
    return BadUsage("min_clients must be at least 2: a sum of one hides nothing");
  if (threshold < 0 || threshold == 1) return BadUsage("threshold must be at least 2");
  return OkStatus();
}

int64_t Tolerance::Colluders(int64_t clients) const { return Share(colluders, clients); }

StatusOr<Graph> Graph::For(const Tolerance& tolerance, int64_t n) {
  if (n > kMaxCohort)
    return Failure("a masked sum takes at most ", kMaxCohort, " clients, not ", n);
  const int64_t corrupt = tolerance.Colluders(n);
  // Colluders can subtract their own inputs, so two honest ones must remain.
  const int64_t fewest = std::max({tolerance.min_clients, corrupt + 2, tolerance.threshold});
  if (n < fewest) {
    return Failure("a masked sum of ", n, " clients would expose them: this one needs ", fewest);
  }
  if (tolerance.threshold != 0) {
    if (tolerance.threshold <= n / 2 || n > kMaxNeighbours) {
      return Failure("threshold=", tolerance.threshold, " does not suit ", n,
                     " clients: it must be more than half of them, and they at most ",
                     kMaxNeighbours, "; leave it out and set dropouts=");
    }
    return Make(n, n - 1, tolerance.threshold, fewest);
  }
  const int64_t dropped = std::min({Share(tolerance.dropouts, n), n - fewest, (n - 1) / 2});
  for (int64_t k = 2; n > kLargestSmallCohort && k < std::min(n - 1, kMaxNeighbours); k += 2) {
    if (const auto threshold = RingThreshold(n, k, corrupt, dropped)) {
      return Make(n, k, *threshold, n - dropped);
    }
  }
  if (n > kMaxNeighbours) {
    return Failure("so many dropouts and colluders among ", n, " clients would take more than ",
                   kMaxNeighbours, " neighbours each");
  }
  return Make(n, n - 1, n - dropped, n - dropped);
}

std::vector<uint32_t> Graph::Holders(uint32_t owner) const {
  const uint32_t first = complete() ? 0 : owner + clients - neighbours / 2;
  std::vector<uint32_t> holders(neighbours + 1);
  for (uint32_t i = 0; i < holders.size(); ++i) holders[i] = (first + i) % clients;
  return holders;
}

std::optional<uint32_t> Graph::ShareNumber(uint32_t owner, uint32_t holder) const {
  if (holder >= clients) return std::nullopt;
  const uint32_t number =
      complete() ? holder : (holder + clients + neighbours / 2 - owner) % clients;
  return number <= neighbours ? std::optional(number) : std::nullopt;
}

bool Graph::Connects(const std::vector<bool>& present) const {
  if (complete()) return true;
  // One gap too wide to reach across leaves a chain; two cut it.
  int gaps = 0;
  for (uint32_t i = 0; i < clients; ++i) {
    if (!present[i]) continue;
    uint32_t step = 1;
    while (!present[(i + step) % clients]) ++step;
    gaps += step > neighbours / 2;
  }
  return gaps <= 1;
}

}  // namespace aggrex::secagg
