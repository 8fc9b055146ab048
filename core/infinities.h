// Infinities that belong to a model, as in attention masks. They pass through a round untouched.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/executor.h"

namespace aggrex {

struct Infinities {
  struct Run {
    uint16_t offset;  // Within the block.
    uint16_t size;
    bool negative;
  };
  std::map<int, std::vector<Run>> runs;  // By block index, in order.

  // The infinities that a strict majority of `models` has, counted over all members of `team`.
  static StatusOr<Infinities> Find(Executor& executor, std::span<const Block> blocks,
                                   std::span<const Client> models, Team* team = nullptr);

  // `view` with zeros where it has the expected infinities. BadInput where it lacks one, unless it
  // is a `difference`, which may be zero there.
  StatusOr<View> Remove(const Block& block, View view, bool difference, Arena& scratch) const;
  // Puts them into a finished block of its own dtype.
  void Restore(const Block& block, std::byte* data) const;
};

}  // namespace aggrex
