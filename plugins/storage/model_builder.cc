#include "plugins/storage/model_builder.h"

#include <algorithm>

#include "core/format_support.h"
#include "core/text.h"
#include "plugins/storage/spool.h"

namespace aggrex::storage {
namespace {

enum Source : int { kFile, kSpool };

}  // namespace

Status ModelBuilder::Add(std::string name, const Member& member, Strided view) {
  AGGREX_TRY(CheckTensorCount(tensors_.size() + 1));
  TensorType type{std::move(name), view.dtype, view.shape};
  const StatusOr<Extent> extent = Place(member, std::move(view));
  if (!extent.ok()) return At(extent.status(), "tensor ", Quote(type.name));
  tensors_.push_back({std::move(type), *extent});
  return OkStatus();
}

StatusOr<Extent> ModelBuilder::Place(const Member& member, Strided view) {
  if (view.shape.size() > kMaxRank) {
    return BadInput("it has more than the limit of ", kMaxRank, " dimensions");
  }
  if (std::ranges::contains(view.shape, 0)) return Extent{};
  const int64_t width = ElementBytes(view.dtype);
  Int128 elements = 1, last = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] < 0) return BadInput("it has a negative dimension");
    elements *= view.shape[axis];
    if (elements > kMaxScalars) return BadInput("it is past the limit of ", kMaxScalars, " values");
    if (view.strides[axis] < 0) return BadInput("it has a negative stride");
    last += Int128{view.shape[axis] - 1} * view.strides[axis];
  }
  if (view.offset < 0 || view.offset + (last + 1) * width > member.size) {
    return BadInput("it reaches past the ", member.size, " bytes that are stored for it");
  }

  Extent extent{kFile, member.offset};
  if (member.deflated_size > 0) {
    const auto [entry, added] = inflated_.try_emplace(member.offset, member, 0);
    if (added) {
      AGGREX_ASSIGN(entry->second.second, Reserve(member.size));
    }
    if (entry->second.first.size != member.size) return BadInput("it overlaps another");
    extent = {kSpool, entry->second.second};
  }
  extent.offset += view.offset;
  if (IsRowMajor(view)) return extent;

  view.offset = extent.offset;
  const auto [entry, added] = rearranged_.try_emplace({extent.source, std::move(view)}, 0);
  if (added) {
    AGGREX_ASSIGN(entry->second, Reserve(elements * width));
  }
  return Extent{kSpool, entry->second};
}

StatusOr<int64_t> ModelBuilder::Reserve(int64_t bytes) {
  if (bytes > kMaxUnpackedBytes - spool_size_) {
    return BadInput("unpacked, the file is past the limit of ", kMaxUnpackedBytes >> 30, " GiB");
  }
  return std::exchange(spool_size_, spool_size_ + bytes);
}

StatusOr<StoredModel> ModelBuilder::Build() && {
  StoredModel model;
  AGGREX_ASSIGN(model.table, TensorTable::Create(tensors_));
  model.sources = {file_};
  if (spool_size_ == 0) return model;
  auto fill = [file = file_, inflated = std::move(inflated_), rearranged = std::move(rearranged_)](
                  ByteSink& out, const ByteSource& spool) {
    for (const auto& [key, entry] : inflated) {
      const Member& member = entry.first;
      const int64_t start = entry.second;
      AGGREX_TRY(Inflate(*file, member, member.size, [&](int64_t offset, auto piece) {
        return out.Write(start + offset, piece);
      }));
    }
    for (const auto& [from, start] : rearranged) {
      AGGREX_TRY(CopyRowMajor(from.first == kFile ? *file : spool, from.second, out, start));
    }
    return OkStatus();
  };
  model.sources.push_back(Spooled(spool_size_, std::move(fill)));
  return model;
}

}  // namespace aggrex::storage
