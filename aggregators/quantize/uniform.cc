#include <algorithm>
#include <cmath>
#include <vector>

#include "aggregators/quantize/codecs.h"
#include "kernels/codecs/grid.h"

namespace aggrex {
namespace {

using kernels::Grid;
using kernels::Range;

class Uniform final : public Codec {
 public:
  Uniform(const UniformOptions& options, Builder& builder)
      : options_(options),
        label_(builder.stage().label),
        lower_key_(builder.stage().Key("lower")),
        upper_key_(builder.stage().Key("upper")) {
    if (!options.adaptive) return;
    lowest_ = builder.AddSide(Side::kMin);
    highest_ = builder.AddSide(Side::kMax);
  }

  Form form() const override {
    const bool by_tensor = options_.exact_up_to > 0;
    return {.terminal = true,
            .needs_tensors = by_tensor,
            .takes_raw = !by_tensor && !options_.adaptive};
  }

  void Initialize(Record& state) const override {
    if (options_.adaptive) state.numbers[lower_key_] = state.numbers[upper_key_] = 0;
  }

  Status Prepare(RoundContext& round) const override {
    if (!options_.adaptive) return OkStatus();
    for (const std::string& key : {lower_key_, upper_key_}) {
      round.parameters.numbers[key] = round.state.numbers[key];
    }
    return OkStatus();
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    if (!options_.adaptive) return OkStatus();
    round.next_state.numbers[lower_key_] = totals[lowest_];
    round.next_state.numbers[upper_key_] = totals[highest_];
    if (const std::optional<Range> shared = SharedRange(round)) {
      findings.measurements[label_]["range_lower"] = double{shared->lower};
      findings.measurements[label_]["range_upper"] = double{shared->upper};
    }
    return OkStatus();
  }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    const std::optional<Range> shared = SharedRange(call.round);
    const Layout layout = LayoutOf(call, values.size(), shared.has_value());
    const std::span<uint8_t> bytes = call.scratch.Allocate<uint8_t>(layout.bytes);
    const std::span<int32_t> codes = call.scratch.Allocate<int32_t>(kGroupSize);
    Encoded encoded = {.bytes = bytes, .bits = layout.bits};
    uint8_t* at = bytes.data();
    for (const Group& group : layout.groups) {
      const std::span<const float> part = values.subspan(group.offset, group.size);
      if (group.exact) {
        for (const float value : part) PutNumber(at, value);
        continue;
      }
      const std::optional<Range> own = kernels::FindRange(part);
      if (!own || !Fits(*own, call.scale)) return BadInput("the range is too wide for float32");
      if (options_.adaptive) {
        call.Note(lowest_, own->lower);
        call.Note(highest_, own->upper);
      }
      const Grid grid = GridOf(shared.value_or(*own));
      if (!shared) {
        PutNumber<float>(at, grid.origin * call.scale);
        PutNumber<float>(at, grid.step * call.scale);
      }
      const auto key = RoundingKey(options_.rounding, call, group.offset);
      encoded.squared_error +=
          kernels::RoundToGrid(part, grid, key, codes.data()) * call.scale * call.scale;
      kernels::PackCodes(codes.first(group.size), 0, options_.bits, at);
      at += kernels::PackedBytes(group.size, options_.bits);
    }
    return encoded;
  }

  Status Decode(const CodecCall& call, std::span<const uint8_t> bytes, std::span<const float>,
                std::span<float> out) const override {
    const std::optional<Range> shared = SharedRange(call.round);
    const Layout layout = LayoutOf(call, out.size(), shared.has_value());
    AGGREX_TRY(ExpectBytes(bytes, layout.bytes));
    const uint8_t* at = bytes.data();
    for (const Group& group : layout.groups) {
      const std::span<float> part = out.subspan(group.offset, group.size);
      if (group.exact) {
        for (float& value : part) value = TakeNumber<float>(at);
        continue;
      }
      Grid grid = GridOf(shared.value_or(Range{}));
      if (!shared) {
        grid.origin = TakeNumber<float>(at);
        grid.step = TakeNumber<float>(at);
      }
      kernels::UnpackPoints(at, grid, options_.bits, part);
      at += kernels::PackedBytes(group.size, options_.bits);
    }
    return OkStatus();
  }

 private:
  struct Group {
    size_t offset;
    size_t size;
    bool exact;
  };
  struct Layout {
    std::vector<Group> groups;
    size_t bytes = 0;
    int64_t bits = 0;
  };

  // With a margin, so that the top level cannot round to infinity.
  static bool Fits(Range range, double scale) {
    const double reach = std::abs(double{range.lower}) + std::abs(double{range.upper});
    return reach * std::max(scale, 1.0) < 3.4e38;
  }

  // Until a round has shown a range, clients send their own.
  std::optional<Range> SharedRange(const RoundContext& round) const {
    if (!options_.adaptive) return std::nullopt;
    const Range range = {static_cast<float>(round.parameters.numbers.at(lower_key_)),
                         static_cast<float>(round.parameters.numbers.at(upper_key_))};
    if (range.lower < range.upper && Fits(range, 1)) return range;
    return std::nullopt;
  }

  Grid GridOf(Range range) const {
    const int32_t top = (1 << options_.bits) - 1;
    return {range.lower, static_cast<float>((double{range.upper} - range.lower) / top), 0, top};
  }

  Layout LayoutOf(const CodecCall& call, size_t size, bool shared) const {
    Layout layout;
    size_t offset = 0;
    const auto add = [&](size_t run, bool exact) {
      for (const size_t end = offset + run; offset < end;) {
        const size_t count = std::min(kGroupSize, end - offset);
        const size_t floats = exact ? count : shared ? 0 : 2, codes = exact ? 0 : count;
        layout.groups.push_back({offset, count, exact});
        layout.bytes += floats * sizeof(float) + kernels::PackedBytes(codes, options_.bits);
        layout.bits += floats * 32 + codes * options_.bits;
        offset += count;
      }
    };
    if (options_.exact_up_to == 0) {
      add(size, false);
      return layout;
    }
    for (const Segment& segment : call.block.segments) {
      add(segment.size, call.block.model[segment.tensor].size() <= options_.exact_up_to);
    }
    return layout;
  }

  UniformOptions options_;
  std::string label_;
  std::string lower_key_;
  std::string upper_key_;
  Side lowest_;
  Side highest_;
};

}  // namespace

CodecPtr MakeUniform(const UniformOptions& options, Builder& builder) {
  return std::make_unique<Uniform>(options, builder);
}

}  // namespace aggrex
