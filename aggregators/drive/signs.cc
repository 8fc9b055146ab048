#include <map>

#include "aggregators/drive/codecs.h"
#include "core/executor.h"
#include "kernels/codecs/arithmetic.h"

namespace aggrex {
namespace {

// Of one segment, or one tensor.
struct Sums {
  double squares = 0;
  double magnitudes = 0;
};

Sums SumsOf(std::span<const float> values) {
  return {kernels::Dot(values, values), kernels::SumOfMagnitudes(values)};
}

size_t SegmentBytes(const Segment& segment) { return sizeof(float) + (segment.size + 7) / 8; }

size_t BlockBytes(const Block& block) {
  size_t bytes = 0;
  for (const Segment& segment : block.segments) bytes += SegmentBytes(segment);
  return bytes;
}

class Signs final : public Codec {
 public:
  explicit Signs(Scaling scaling) : scaling_(scaling) {}

  Form form() const override { return {.terminal = true, .needs_tensors = true}; }

  StatusOr<std::any> Plan(const RoundContext& round, const Client&,
                          std::span<const Block* const> blocks, Reader read) const override {
    std::vector<std::vector<Sums>> parts(blocks.size());
    AGGREX_TRY(round.executor->ForEach(blocks.size(), [&](size_t i, Arena& scratch) -> Status {
      AGGREX_ASSIGN(std::span<const float> values, read(*blocks[i], scratch));
      for (const Segment& segment : blocks[i]->segments) {
        parts[i].push_back(SumsOf(values.first(segment.size)));
        values = values.subspan(segment.size);
      }
      return OkStatus();
    }));
    Tensors tensors;
    for (size_t i = 0; i < blocks.size(); ++i) {
      for (size_t s = 0; s < parts[i].size(); ++s) {
        Sums& sums = tensors[blocks[i]->segments[s].tensor];
        sums.squares += parts[i][s].squares;
        sums.magnitudes += parts[i][s].magnitudes;
      }
    }
    return std::any(std::move(tensors));
  }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    const std::span<uint8_t> bytes = call.scratch.Allocate<uint8_t>(BlockBytes(call.block));
    Encoded encoded = {.bytes = bytes, .bits = static_cast<int64_t>(values.size())};
    uint8_t* at = bytes.data();
    for (const Segment& segment : call.block.segments) {
      const Sums& sums = std::any_cast<const Tensors&>(*call.plan).at(segment.tensor);
      const double size = call.block.model[segment.tensor].size();
      const float scale = ScaleOf(scaling_, sums.squares, sums.magnitudes, size);
      if (segment.offset == 0) {
        encoded.bits += 8 * sizeof scale;
        encoded.squared_error += SquaredError(scale, sums.squares, sums.magnitudes, size);
      }
      PutNumber(at, scale);
      kernels::PackSigns(values.first(segment.size), at);
      at += SegmentBytes(segment) - sizeof scale;
      values = values.subspan(segment.size);
    }
    return encoded;
  }

  Status Decode(const CodecCall& call, std::span<const uint8_t> bytes, std::span<const float>,
                std::span<float> out) const override {
    AGGREX_TRY(ExpectBytes(bytes, BlockBytes(call.block)));
    const uint8_t* at = bytes.data();
    for (const Segment& segment : call.block.segments) {
      const float scale = TakeNumber<float>(at);
      kernels::UnpackSigns(at, scale, out.first(segment.size));
      at += SegmentBytes(segment) - sizeof scale;
      out = out.subspan(segment.size);
    }
    return OkStatus();
  }

 private:
  using Tensors = std::map<int, Sums>;

  Scaling scaling_;
};

}  // namespace

CodecPtr MakeSigns(Scaling scaling) { return std::make_unique<Signs>(scaling); }

}  // namespace aggrex
