#include "core/model_value.h"

#include <algorithm>

#include "core/text.h"
#include "kernels/convert.h"
#include "kernels/float8.h"

namespace aggrex {
namespace {

class CheckpointValue final : public Value {
 public:
  // `numbers` maps the pipeline's tensors to the model's, with -1 for those it lacks. It is empty
  // if they are the same.
  CheckpointValue(CheckpointPtr model, std::vector<int> numbers)
      : model_(std::move(model)), type_(model_->type()), numbers_(std::move(numbers)) {}

  StatusOr<View> Read(const Block& block, Arena& scratch) const override {
    std::span<const Segment> segments = block.segments;
    if (!numbers_.empty()) {
      if (numbers_[segments[0].tensor] < 0) return View{WorkingType(block.dtype)};
      const std::span<Segment> own = scratch.Allocate<Segment>(segments.size());
      std::ranges::transform(segments, own.begin(), [&](Segment s) {
        return Segment{numbers_[s.tensor], s.offset, s.size};
      });
      segments = own;
    }
    const DType dtype = TypeOf(segments[0]);
    const bool uniform =
        std::ranges::all_of(segments, [&](const Segment& s) { return TypeOf(s) == dtype; });
    if (uniform && !kernels::IsFloat8(dtype) && WorkingType(dtype) == WorkingType(block.dtype)) {
      return AsStored(segments, block.size, scratch);
    }
    return Converted(block, segments, scratch);
  }

 private:
  DType TypeOf(const Segment& segment) const { return ScalarType(type_[segment.tensor].dtype); }

  StatusOr<View> AsStored(std::span<const Segment> segments, size_t size, Arena& scratch) const {
    const Segment& first = segments[0];
    const DType dtype = TypeOf(first);
    if (const std::byte* data = segments.size() == 1 ? model_->Data(first.tensor) : nullptr) {
      return View{dtype, data + first.offset * Width(dtype), size};
    }
    std::byte* out = scratch.Allocate<std::byte>(size * Width(dtype)).data();
    AGGREX_TRY(model_->Read(segments, out));
    return View{dtype, out, size};
  }

  StatusOr<View> Converted(const Block& block, std::span<const Segment> segments,
                           Arena& scratch) const {
    const DType working = WorkingType(block.dtype);
    std::byte* out = scratch.Allocate<std::byte>(block.size * Width(working)).data();
    size_t done = 0;
    for (const Segment& segment : segments) {
      const Arena::Scope scope(scratch);
      AGGREX_ASSIGN(const View part, AsStored({&segment, 1}, segment.size, scratch));
      if (working == DType::kF64) {
        kernels::ToDouble(part, reinterpret_cast<double*>(out) + done);
      } else if (!kernels::ToFloat(part, reinterpret_cast<float*>(out) + done) &&
                 part.dtype == DType::kF64 && kernels::FindNonFinite(part) == part.size) {
        return BadInput(block.TensorAt(done), " is too large for ", DTypeName(block.dtype));
      }
      done += segment.size;
    }
    return View{working, out, block.size};
  }

  CheckpointPtr model_;
  const ValueType& type_;
  std::vector<int> numbers_;
};

}  // namespace

StatusOr<ValuePtr> ModelValue(CheckpointPtr model, const ValueType& type, bool partial) {
  const ValueType& own = model->type();
  ValueType expected = type;
  std::vector<int> numbers;
  if (partial) {
    std::vector<TensorType> held;
    for (const TensorType& tensor : type.tensors()) {
      numbers.push_back(own.Find(tensor.name).value_or(-1));
      if (numbers.back() >= 0) held.push_back(tensor);
    }
    AGGREX_ASSIGN(expected, ValueType::Create(std::move(held)));
  }
  if (const auto difference = own.DifferenceFrom(expected, ValueType::Floats::kAnyPrecision))
    return BadInput(*difference);
  return std::make_shared<CheckpointValue>(std::move(model), std::move(numbers));
}

}  // namespace aggrex
