// Where the clients lie relative to each other, from one pass over their values.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "aggregators/byzantine/rules.h"
#include "kernels/robust/gram.h"

namespace aggrex::byzantine {

// Time and memory grow with the square of the clients.
inline constexpr size_t kMaxComparedClients = 10'000;
// Squared distances from here on were cut off, and only say that the client is very far.
inline constexpr double kOutOfReach = kernels::kFarthest * kernels::kFarthest;

class Geometry {
 public:
  // Meaningless if a client is rejected on the way.
  static StatusOr<Geometry> Measure(Executor& executor, std::span<const Block> blocks,
                                    Cohort cohort);

  size_t size() const { return size_; }
  // The inner product of two clients, each less a centre that lies near the majority.
  double Product(size_t i, size_t j) const {
    return gram_[kernels::PairIndex(std::max(i, j), std::min(i, j))];
  }
  // Symmetric, and zero between equal clients, to the bit.
  double SquaredDistance(size_t i, size_t j) const {
    return std::max(Product(i, i) + Product(j, j) - 2 * Product(i, j), 0.0);
  }
  bool OutOfReach(size_t i) const { return Product(i, i) >= kOutOfReach; }

 private:
  size_t size_ = 0;
  std::vector<double> gram_;
};

// The positions of the `count` lowest numbers, in order of position. Ties go to the lower one.
std::vector<int> Lowest(std::span<const double> numbers, size_t count);

}  // namespace aggrex::byzantine
