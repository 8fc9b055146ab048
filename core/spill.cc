#include "core/spill.h"

#include <cstring>
#include <mutex>
#include <vector>

namespace aggrex {

// Memory of values that have ended, which later ones reuse without new page faults.
struct BlockStore::Shelf {
  std::mutex mutex;
  std::vector<Arena> free;
};

BlockStore::BlockStore(size_t /*memory_budget*/) : shelf_(std::make_shared<Shelf>()) {}

StatusOr<ValuePtr> BlockStore::Keep(const Client& client, std::span<const Block> blocks,
                                    Executor& executor) {
  struct Kept final : Value {
    ~Kept() override {
      const std::lock_guard lock(shelf->mutex);
      shelf->free.push_back(std::move(memory));
    }
    StatusOr<View> Read(const Block& block, Arena& /*scratch*/) const override {
      return views[block.index];
    }

    std::shared_ptr<Shelf> shelf;
    Arena memory;
    std::vector<View> views;
  };
  const auto kept = std::make_shared<Kept>();
  kept->shelf = shelf_;
  kept->views.resize(blocks.size());
  if (const std::lock_guard lock(shelf_->mutex); !shelf_->free.empty()) {
    kept->memory = std::move(shelf_->free.back());
    shelf_->free.pop_back();
  }
  const Arena::Scope scope(kept->memory);  // The bytes stay until the arena's next use.

  AGGREX_TRY(executor.ForEach(blocks.size(), [&](size_t index, Arena& scratch) {
    const Block& block = blocks[index];
    StatusOr<View> view = client.value()->Read(block, scratch);
    if (!view.ok()) client.Reject(view.status(), block.index);
    if (!view.ok() || (IsFloat(view->dtype) && !client.CheckFinite(block, *view)))
      return OkStatus();
    if (view->data) {
      std::unique_lock lock(shelf_->mutex);
      void* copy = kept->memory.Allocate<std::byte>(view->bytes()).data();
      lock.unlock();
      view->data = std::memcpy(copy, view->data, view->bytes());
    }
    kept->views[index] = *view;
    return OkStatus();
  }));
  return kept;
}

}  // namespace aggrex
