#include "aggregators/byzantine/geometry.h"

#include <numeric>
#include <utility>

#include "aggregators/byzantine/blocks.h"
#include "core/executor.h"

namespace aggrex::byzantine {

StatusOr<Geometry> Geometry::Measure(Executor& executor, std::span<const Block> blocks,
                                     Cohort cohort) {
  const size_t n = cohort.size();
  if (n > kMaxComparedClients) {
    return Failure("it compares at most ", kMaxComparedClients, " clients, but there are ", n,
                   "; put bucket before it, or use median or trimmed_mean");
  }
  const auto pass = [&](const Block& block, Statistic& part, Arena& scratch) {
    if (!block.is_float()) return OkStatus();
    std::byte* workspace = scratch.Allocate<std::byte>(kernels::GramWorkspace(n)).data();
    VisitRows(block, cohort, scratch, [&](size_t, std::span<const View> rows) {
      return kernels::AddGram(rows, part.sums.data(), workspace);
    });
    return OkStatus();
  };
  AGGREX_ASSIGN(Statistic total, executor.Survey(blocks, kernels::PairIndex(n, 0), 0, pass));
  Geometry geometry;
  geometry.size_ = n;
  geometry.gram_ = std::move(total.sums);
  size_t far = 0;
  for (size_t i = 0; i < n; ++i) far += geometry.OutOfReach(i);
  if (2 * far >= n + 1) return Failure("most clients are too far apart to compare (past 1e135)");
  return geometry;
}

std::vector<int> Lowest(std::span<const double> numbers, size_t count) {
  std::vector<int> order(numbers.size());
  std::iota(order.begin(), order.end(), 0);
  std::nth_element(order.begin(), order.begin() + count, order.end(), [&](int a, int b) {
    return std::pair(numbers[a], a) < std::pair(numbers[b], b);
  });
  order.resize(count);
  std::ranges::sort(order);
  return order;
}

}  // namespace aggrex::byzantine
