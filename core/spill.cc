#include "core/spill.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/descriptor.h"
#include "core/text.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// A batch of models with more blocks than this does not stay in the processor's cache.
constexpr size_t kCachedBlocks = 32;

// Where one block lies.
struct Place {
  View view;
  std::shared_ptr<std::byte[]> slab;  // Holds view.data.
  int64_t offset = -1;                // In the file instead, if not negative.
};

}  // namespace

// Memory in slabs, which are filled again without new page faults once no value holds them, and
// the file behind it.
class BlockStore::Shelf {
 public:
  explicit Shelf(size_t budget) : budget_(budget) {}

  // Sets `finite`. With `cold`, the copy is not expected to be in the cache when it is read.
  StatusOr<Place> Put(View view, bool cold, bool& finite) {
    Place place{view};
    AGGREX_ASSIGN(std::byte * memory, Reserve(place));
    place.view.data = memory;
    if (memory && IsFloat(view.dtype)) {
      finite = kernels::FindNonFiniteAndCopy(view, memory, cold) == view.size;
      return place;
    }
    finite = !IsFloat(view.dtype) || kernels::FindNonFinite(view) == view.size;
    if (memory) {
      std::memcpy(memory, view.data, view.bytes());
    } else {
      AGGREX_TRY(OfFile(file_.Write(place.offset, {view.as<std::byte>(), view.bytes()})));
    }
    return place;
  }

  StatusOr<View> Get(const Place& place, Arena& scratch) const {
    View view = place.view;
    if (place.offset < 0) return view;
    const std::span<std::byte> bytes = scratch.Allocate<std::byte>(view.bytes());
    AGGREX_TRY(OfFile(file_.Read(place.offset, bytes)));
    view.data = bytes.data();
    return view;
  }

  // Setting it back gives up what was written since. Not while Put runs.
  int64_t file_size = 0;

 private:
  struct Slab {
    std::shared_ptr<std::byte[]> data;
    size_t size = 0;
  };

  // Returns room in a slab, or null with an offset in `place`.
  StatusOr<std::byte*> Reserve(Place& place) {
    const size_t bytes = (place.view.bytes() + 63) / 64 * 64 + 64;
    const std::lock_guard lock(mutex_);
    if ((!slabs_.empty() && used_ + bytes <= slabs_[current_].size) || NextSlab(bytes)) {
      place.slab = slabs_[current_].data;
      return place.slab.get() + std::exchange(used_, used_ + bytes);
    }
    if (!file_) AGGREX_TRY(CreateFile());
    place.offset = std::exchange(file_size, file_size + place.view.bytes());
    return nullptr;
  }

  bool NextSlab(size_t bytes) {
    // Values end in the order in which they began, so the search is short.
    for (size_t step = 1; step <= slabs_.size(); ++step) {
      const size_t next = (current_ + step) % slabs_.size();
      if (slabs_[next].data.use_count() > 1 || slabs_[next].size < bytes) continue;
      current_ = next;
      used_ = 0;
      return true;
    }
    // Slabs double up to a limit, so that small rounds do not pay for a huge page.
    const size_t size =
        std::min(std::max(bytes, std::clamp(held_, kFirstSlab, kLargestSlab)), budget_ - held_);
    if (size < bytes) return false;
    held_ += size;
    current_ = slabs_.size();
    used_ = 0;
    slabs_.push_back({AllocateBytes(size), size});
    return true;
  }

  Status CreateFile() {
    const char* chosen = std::getenv("TMPDIR");
    folder_ = chosen && *chosen ? chosen : "/tmp";
    std::string path = folder_ + "/aggrex-XXXXXX";
    file_ = Descriptor(mkostemp(path.data(), O_CLOEXEC));
    if (!file_) return OfFile(Failure(SystemCause()));
    unlink(path.c_str());
    return OkStatus();
  }

  Status OfFile(const Status& status) const {
    if (status.ok()) return status;
    return Failure("cannot keep clients in a temporary file in ", Quote(folder_),
                   " (TMPDIR names the folder): ", status.message());
  }

  static constexpr size_t kFirstSlab = size_t{128} << 10;
  static constexpr size_t kLargestSlab = size_t{8} << 20;

  std::mutex mutex_;
  size_t budget_;
  size_t held_ = 0;
  std::vector<Slab> slabs_;
  size_t current_ = 0;
  size_t used_ = 0;  // Of the current slab.
  std::string folder_;
  Descriptor file_;
};

class BlockStore::Kept final : public Value {
 public:
  Kept(std::shared_ptr<const Shelf> shelf, std::vector<Place> places)
      : shelf_(std::move(shelf)), places_(std::move(places)) {}

  StatusOr<View> Read(const Block& block, Arena& scratch) const override {
    return shelf_->Get(places_[block.index], scratch);
  }

 private:
  std::shared_ptr<const Shelf> shelf_;
  std::vector<Place> places_;
};

BlockStore::BlockStore(size_t memory_budget) : shelf_(std::make_shared<Shelf>(memory_budget)) {}

StatusOr<ValuePtr> BlockStore::Keep(const Client& client, std::span<const Block> blocks,
                                    Executor& executor) {
  std::vector<Place> places(blocks.size());
  const int64_t file_size = shelf_->file_size;
  const Status status = executor.ForEach(blocks.size(), [&](size_t index, Arena& scratch) {
    const Block& block = blocks[index];
    const StatusOr<View> view = client.value()->Read(block, scratch);
    if (!view.ok()) client.Reject(view.status(), block.index);
    if (!view.ok()) return OkStatus();
    bool finite = true;
    AGGREX_ASSIGN(places[index], view->data
                                     ? shelf_->Put(*view, blocks.size() > kCachedBlocks, finite)
                                     : Place{*view});
    if (!finite) client.CheckFinite(block, *view);
    return OkStatus();
  });
  // Bad clients must not fill the disk.
  if (!status.ok() || client.rejected()) shelf_->file_size = file_size;
  AGGREX_TRY(status);
  return std::make_shared<Kept>(shelf_, std::move(places));
}

}  // namespace aggrex
