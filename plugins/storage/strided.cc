#include "plugins/storage/strided.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/format_support.h"

namespace aggrex::storage {
namespace {

constexpr int64_t kTileElements = 1 << 20;
// A read or write costs about as much as moving this many elements.
constexpr int64_t kCallElements = 256;

struct Axis {
  int64_t size;
  int64_t from, to;  // Strides in the source and the destination.
  int64_t tile = 0;  // The stride in the tile, which is row-major.
};

// A box of indices, and where its first element lies.
struct Box {
  std::vector<Axis> axes;
  int64_t from = 0, to = 0, tile = 0;

  int64_t Volume() const {
    int64_t volume = 1;
    for (const Axis& axis : axes) volume *= axis.size;
    return volume;
  }
  int64_t Span(int64_t Axis::* stride) const {
    int64_t span = 1;
    for (const Axis& axis : axes) span += (axis.size - 1) * (axis.*stride);
    return span;
  }
  // Halves the axis that `reach` rates highest, and visits both halves.
  template <typename Reach, typename Visit>
  Status Halve(Reach reach, Visit visit) {
    Axis& axis = *std::ranges::max_element(
        axes, {}, [&](const Axis& each) { return each.size > 1 ? reach(each) : -1; });
    const Axis whole = axis;
    const int64_t half = whole.size / 2;
    const auto shift = [&](int64_t steps) {
      from += steps * whole.from;
      to += steps * whole.to;
      tile += steps * whole.tile;
    };
    axis.size = half;
    AGGREX_TRY(visit());
    axis.size = whole.size - half;
    shift(half);
    AGGREX_TRY(visit());
    shift(-half);
    axis.size = whole.size;
    return OkStatus();
  }
};

// Works in tiles that are long in the fastest axis of both sides, so that a transposed matrix takes
// reads and writes of whole pages and not of single elements.
template <typename Element>
class Copier {
 public:
  Copier(const ByteSource& in, const Strided& tensor, ByteSink& out, int64_t offset)
      : in_(in), tensor_(tensor), out_(out), offset_(offset) {
    const std::vector<int64_t> dense = DenseStrides(tensor.shape);
    for (size_t i = 0; i < dense.size(); ++i) {
      if (tensor.shape[i] > 1) box_.axes.push_back({tensor.shape[i], tensor.strides[i], dense[i]});
    }
    if (box_.axes.empty()) box_.axes.push_back({1, 1, 1});
  }

  Status Copy() {
    if (box_.Volume() > kTileElements) {
      const auto reach = [](const Axis& a) {
        return a.size * std::min(std::max<int64_t>(a.from, 1), a.to);
      };
      return box_.Halve(reach, [this] { return Copy(); });
    }
    int64_t stride = 1;
    for (size_t i = box_.axes.size(); i-- > 0;) {
      box_.axes[i].tile = std::exchange(stride, stride * box_.axes[i].size);
    }
    tile_.resize(stride);
    // Halve keeps its own copy of each stride, and so undoes its shift of the corner.
    const int64_t corner = std::exchange(box_.tile, 0);
    AGGREX_TRY(Read());
    if (tensor_.big_endian) SwapBytes();
    AGGREX_TRY(Write());
    box_.tile = corner;
    return OkStatus();
  }

 private:
  Status Read() {
    const int64_t span = box_.Span(&Axis::from);
    if (span > 2 * box_.Volume() + kCallElements) {
      return box_.Halve([](const Axis& axis) { return axis.from; }, [this] { return Read(); });
    }
    if (span_.size() < span) span_.resize(span);
    AGGREX_TRY(in_.Read(tensor_.offset + box_.from * sizeof(Element),
                        std::as_writable_bytes(std::span(span_).first(span))));
    Gather(0, span_.data(), &tile_[box_.tile]);
    return OkStatus();
  }

  void Gather(size_t depth, const Element* from, Element* to) const {
    const Axis axis = box_.axes[depth];
    if (depth + 1 == box_.axes.size()) {
      for (int64_t i = 0; i < axis.size; ++i) to[i] = from[i * axis.from];
      return;
    }
    for (int64_t i = 0; i < axis.size; ++i) {
      Gather(depth + 1, from + i * axis.from, to + i * axis.tile);
    }
  }

  void SwapBytes() {
    for (Element& element : tile_) element = std::byteswap(element);
    if (tensor_.dtype != DType::kC64) return;
    for (Element& element : tile_) element = std::rotl(element, 32);  // Real part first again.
  }

  Status Write() {
    const int64_t volume = box_.Volume();
    if (box_.Span(&Axis::to) > volume) {
      return box_.Halve([](const Axis& axis) { return axis.to; }, [this] { return Write(); });
    }
    return out_.Write(offset_ + box_.to * sizeof(Element),
                      std::as_bytes(std::span(tile_).subspan(box_.tile, volume)));
  }

  const ByteSource& in_;
  const Strided& tensor_;
  ByteSink& out_;
  int64_t offset_;
  Box box_;
  std::vector<Element> tile_, span_;
};

}  // namespace

std::vector<int64_t> DenseStrides(const std::vector<int64_t>& shape, bool row_major) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t step = 0; step < shape.size(); ++step) {
    const size_t axis = row_major ? shape.size() - 1 - step : step;
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool IsRowMajor(const Strided& tensor) {
  if (tensor.big_endian && Width(tensor.dtype) > 1) return false;
  int64_t stride = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

Status CopyRowMajor(const ByteSource& in, const Strided& tensor, ByteSink& out, int64_t offset) {
  switch (ElementBytes(tensor.dtype)) {
    case 1:
      return Copier<uint8_t>(in, tensor, out, offset).Copy();
    case 2:
      return Copier<uint16_t>(in, tensor, out, offset).Copy();
    case 4:
      return Copier<uint32_t>(in, tensor, out, offset).Copy();
    default:
      return Copier<uint64_t>(in, tensor, out, offset).Copy();
  }
}

}  // namespace aggrex::storage
