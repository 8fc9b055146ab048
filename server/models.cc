#include "server/models.h"

#include <algorithm>
#include <vector>

#include "core/fingerprint.h"
#include "core/text.h"
#include "kernels/convert.h"

namespace aggrex::net {
namespace {

class DifferenceModel final : public Checkpoint {
 public:
  DifferenceModel(CheckpointPtr model, CheckpointPtr base, ValueType type)
      : model_(std::move(model)), base_(std::move(base)), type_(std::move(type)) {}

  const ValueType& type() const override { return type_; }

  Status Read(std::span<const Segment> segments, std::byte* out) const override {
    for (const Segment& segment : segments) {
      const TensorType& tensor = type_[segment.tensor];
      const DType dtype = ScalarType(tensor.dtype);
      if (IsFloat(dtype)) {
        AGGREX_ASSIGN(const auto values, Subtract(segment, kernels::ToDouble));
        kernels::RoundTo(dtype, values.data(), values.size(), out);
      } else {
        AGGREX_ASSIGN(const auto values, Subtract(segment, kernels::ToInt128));
        if (kernels::NarrowTo(dtype, values.data(), values.size(), out) < values.size()) {
          return BadInput("tensor ", Quote(tensor.name),
                          " differs from the base by an amount that ", DTypeName(dtype),
                          " cannot hold");
        }
      }
      out += segment.size * Width(dtype);
    }
    return OkStatus();
  }

 private:
  template <typename Result, typename Wide>
  StatusOr<std::vector<Wide>> Subtract(const Segment& segment, Result (*widen)(View, Wide*)) const {
    std::vector<uint64_t> stored(segment.size);
    const auto read = [&](const Checkpoint& from, std::vector<Wide>& wide) {
      AGGREX_TRY(from.Read({&segment, 1}, reinterpret_cast<std::byte*>(stored.data())));
      widen({ScalarType(from.type()[segment.tensor].dtype), stored.data(), segment.size},
            wide.data());
      return OkStatus();
    };
    std::vector<Wide> values(segment.size), base(segment.size);
    AGGREX_TRY(read(*model_, values));
    AGGREX_TRY(read(*base_, base));
    std::ranges::transform(values, base, values.begin(),
                           [](Wide a, Wide b) { return a == b ? 0 : a - b; });
    return values;
  }

  CheckpointPtr model_;
  CheckpointPtr base_;
  ValueType type_;
};

}  // namespace

int64_t MostBytesFor(const ValueType& type) {
  constexpr int64_t kPerValue = 16;  // Twice the widest.
  int64_t bytes = (1 << 20) + type.Serialize().size();
  for (const TensorType& tensor : type.tensors()) bytes += tensor.size() * kPerValue;
  return bytes;
}

Status CopyModel(const Checkpoint& model, Sink& output) {
  const auto buffer = AllocateBytes(kSliceBytes);
  for (const Slice& slice : SlicesOf(model.type())) {
    AGGREX_TRY(model.Read(slice.segments, buffer.get()));
    AGGREX_TRY(output.Write(slice.segments, buffer.get()));
  }
  return OkStatus();
}

Status SendModel(Link& link, const Checkpoint& model) {
  Frame frame;
  v1::Piece& piece = *frame.mutable_piece();
  for (const Slice& slice : SlicesOf(model.type())) {
    std::string& bytes = *piece.mutable_data();
    bytes.resize(slice.bytes);
    AGGREX_TRY(model.Read(slice.segments, reinterpret_cast<std::byte*>(bytes.data())));
    AGGREX_TRY(link.Send(frame));
    piece.set_offset(piece.offset() + slice.bytes);
  }
  return OkStatus();
}

Status ReceiveModel(Link& link, const ValueType& type, Sink& output) {
  for (const Slice& slice : SlicesOf(type)) {
    AGGREX_ASSIGN(const Frame frame, link.Expect(Frame::kPiece));
    const std::span<const std::byte> bytes = AsBytes(frame.piece().data());
    if (bytes.size() != slice.bytes) return BadInput("the model's data does not fit its tensors");
    AGGREX_TRY(output.Write(slice.segments, bytes.data()));
  }
  return OkStatus();
}

StatusOr<CheckpointPtr> Difference(CheckpointPtr model, CheckpointPtr base) {
  std::vector<TensorType> tensors(base->type().tensors().begin(), base->type().tensors().end());
  for (TensorType& tensor : tensors) {
    if (IsFloat(tensor.dtype) && Width(tensor.dtype) < sizeof(float)) tensor.dtype = DType::kF32;
  }
  AGGREX_ASSIGN(ValueType type, ValueType::Create(std::move(tensors)));
  return std::make_shared<DifferenceModel>(std::move(model), std::move(base), std::move(type));
}

}  // namespace aggrex::net
