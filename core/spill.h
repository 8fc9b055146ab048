// Keeps the blocks of clients whose own memory will not last.
#pragma once

#include <memory>
#include <span>

#include "core/executor.h"

namespace aggrex {

class BlockStore {
 public:
  // Up to `memory_budget` bytes stay in memory. The rest goes to one file in $TMPDIR that has no
  // name and that only this user can read, so nothing is left however the process ends.
  explicit BlockStore(size_t memory_budget);

  // Evaluates each block of the client's value once, and returns a value that replays them. A block
  // that is unreadable or not finite rejects the client. Called by one thread at a time.
  StatusOr<ValuePtr> Keep(const Client& client, std::span<const Block> blocks, Executor& executor);

 private:
  class Shelf;
  class Kept;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace aggrex
