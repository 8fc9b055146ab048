#include "core/stored_model.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>

#include "absl/container/inlined_vector.h"

namespace aggrex {
namespace {

class Tail final : public ByteSource {
 public:
  Tail(ByteSourcePtr source, int64_t offset) : source_(std::move(source)), offset_(offset) {}
  int64_t size() const override { return source_->size() - offset_; }
  Status Read(int64_t offset, std::span<std::byte> out) const override {
    return source_->Read(offset_ + offset, out);
  }

 private:
  ByteSourcePtr source_;
  int64_t offset_;
};

std::vector<std::vector<int>> FindTies(const TensorTable& table) {
  std::vector<int> by_place = table.order;
  std::ranges::stable_sort(by_place, {}, [&](int tensor) {
    return std::tie(table.extents[tensor], table.type[tensor].dtype, table.type[tensor].shape);
  });
  std::vector<std::vector<int>> ties;
  for (size_t first = 0, end = 0; first < by_place.size(); first = end) {
    const TensorType& type = table.type[by_place[first]];
    const auto same = [&](int tensor) {
      return table.extents[tensor] == table.extents[by_place[first]] &&
             table.type[tensor].dtype == type.dtype && table.type[tensor].shape == type.shape;
    };
    while (end < by_place.size() && same(by_place[end])) ++end;
    if (end - first > 1 && type.size() > 0) {
      ties.emplace_back(by_place.begin() + first, by_place.begin() + end);
    }
  }
  return ties;
}

// The tables that were made last. Through them, memory follows the layouts and not the clients.
class RecentTables {
 public:
  std::vector<TensorTablePtr> Get() {
    const std::lock_guard lock(mutex_);
    std::vector<TensorTablePtr> alive;
    for (const auto& table : tables_) {
      if (TensorTablePtr held = table.lock()) alive.push_back(std::move(held));
    }
    return alive;
  }
  void Add(const TensorTablePtr& table) {
    const std::lock_guard lock(mutex_);
    tables_.push_front(table);
    if (tables_.size() > kCount) tables_.pop_back();
  }

 private:
  static constexpr size_t kCount = 32;
  std::mutex mutex_;
  std::deque<std::weak_ptr<const TensorTable>> tables_;
};

bool Describes(const TensorTable& table, std::span<const StoredTensor> tensors) {
  return std::ranges::equal(table.order, tensors, [&](int tensor, const StoredTensor& stored) {
    return table.extents[tensor] == stored.extent && table.type[tensor] == stored.type;
  });
}

// Bytes of a source, and where they go.
struct Piece {
  Extent start;
  int64_t size = 0;
  std::byte* out = nullptr;
};

// Reads pieces of one source, in order of place, with one call and all that lies between them.
Status ReadTogether(const ByteSource& source, std::span<const Piece> pieces, int64_t end) {
  const int64_t start = pieces[0].start.offset;
  if (pieces.size() == 1) return source.Read(start, {pieces[0].out, size_t(end - start)});
  const auto bytes = std::make_unique_for_overwrite<std::byte[]>(end - start);
  AGGREX_TRY(source.Read(start, {bytes.get(), size_t(end - start)}));
  for (const Piece& piece : pieces) {
    std::memcpy(piece.out, &bytes[piece.start.offset - start], piece.size);
  }
  return OkStatus();
}

}  // namespace

ByteSourcePtr BytesFrom(ByteSourcePtr source, int64_t offset) {
  return std::make_shared<Tail>(std::move(source), offset);
}

StatusOr<TensorTablePtr> TensorTable::Create(std::span<const StoredTensor> tensors) {
  static RecentTables recent;
  const std::vector<TensorTablePtr> known = recent.Get();
  for (const TensorTablePtr& table : known) {
    if (Describes(*table, tensors)) return table;
  }

  std::vector<TensorType> types;
  types.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) types.push_back(tensor.type);
  auto table = std::make_shared<TensorTable>();
  AGGREX_ASSIGN(table->type, ValueType::Create(std::move(types)));
  const auto alike = std::ranges::find(known, table->type, &TensorTable::type);
  if (alike != known.end()) table->type = (*alike)->type;

  table->extents.resize(tensors.size());
  for (const StoredTensor& tensor : tensors) {
    table->order.push_back(*table->type.Find(tensor.type.name));
    table->extents[table->order.back()] = tensor.extent;
  }
  table->ties = FindTies(*table);
  recent.Add(table);
  return table;
}

std::vector<StoredTensor> TensorTable::Tensors() const {
  std::vector<StoredTensor> tensors;
  tensors.reserve(order.size());
  for (const int tensor : order) tensors.push_back({type[tensor], extents[tensor]});
  return tensors;
}

Status StoredModel::Read(std::span<const Segment> segments, std::byte* out) const {
  // A call to the system costs as much as copying kNear bytes.
  constexpr int64_t kNear = 4096, kMostTogether = 1 << 17;
  absl::InlinedVector<Piece, 4> pieces;
  for (const Segment& segment : segments) {
    const int64_t width = Width(table->type[segment.tensor].dtype), size = segment.size * width;
    Extent start = table->extents[segment.tensor];
    start.offset += segment.offset * width;
    if (Piece* last = pieces.empty() ? nullptr : &pieces.back();
        last != nullptr && start == Extent{last->start.source, last->start.offset + last->size}) {
      last->size += size;
    } else if (size > 0) {
      pieces.push_back({start, size, out});
    }
    out += size;
  }
  std::ranges::sort(pieces, {}, &Piece::start);
  for (size_t first = 0, next = 0; first < pieces.size(); first = next) {
    const auto [source, start] = pieces[first].start;
    int64_t end = start + pieces[first].size;
    for (next = first + 1; next < pieces.size(); ++next) {
      const Piece& piece = pieces[next];
      const int64_t reach = piece.start.offset + piece.size;
      if (piece.start.source != source || reach > std::min(end + kNear, start + kMostTogether))
        break;
      end = std::max(end, reach);
    }
    AGGREX_TRY(ReadTogether(*sources[source], {&pieces[first], next - first}, end));
  }
  return OkStatus();
}

void StoredModel::Unpack() const {
  // A source that fails here fails again when its tensors are read.
  for (const ByteSourcePtr& source : sources) source->Read(0, {}).IgnoreError();
}

}  // namespace aggrex
