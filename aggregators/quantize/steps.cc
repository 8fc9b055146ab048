// The codecs whose points are the multiples of one step.
#include <algorithm>
#include <bit>
#include <cmath>

#include "aggregators/quantize/codecs.h"
#include "kernels/codecs/gamma.h"
#include "kernels/codecs/grid.h"

namespace aggrex {
namespace {

using kernels::Grid;
using kernels::kLargestCode;

class Steps : public Codec {
 public:
  Steps(float step, Rounding rounding) : step_(step), rounding_(rounding) {}

  Form form() const override { return {.terminal = true}; }

 protected:
  // The smallest grid that holds the codes of `values`, of which there is at least one.
  StatusOr<Grid> GridOf(std::span<const float> values) const {
    const kernels::Range range = *kernels::FindRange(values);
    const float lower = range.lower / step_, upper = range.upper / step_;
    if (lower < -kLargestCode || upper > kLargestCode) {
      return BadInput("a value is more than 2^30 steps from zero; take a larger step");
    }
    const bool nearest = rounding_ == Rounding::kNearest;
    return Grid{0, step_, static_cast<int32_t>(nearest ? std::rint(lower) : std::floor(lower)),
                static_cast<int32_t>(nearest ? std::rint(upper) : std::ceil(upper))};
  }

  const float step_;
  const Rounding rounding_;
};

// Each group is its lowest code, a width in bits, and the packed codes.
class Discretizer final : public Steps {
 public:
  using Steps::Steps;

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    uint8_t* const start = call.scratch.Allocate<uint8_t>(5 * values.size() + 16).data();
    const std::span<int32_t> codes = call.scratch.Allocate<int32_t>(kGroupSize);
    Encoded encoded;
    uint8_t* at = start;
    for (size_t offset = 0; offset < values.size(); offset += kGroupSize) {
      const auto group = values.subspan(offset, std::min(kGroupSize, values.size() - offset));
      AGGREX_ASSIGN(const Grid grid, GridOf(group));
      const int bits = std::bit_width(static_cast<uint32_t>(grid.highest - grid.lowest));
      encoded.squared_error +=
          kernels::RoundToGrid(group, grid, RoundingKey(rounding_, call, offset), codes.data());
      encoded.bits += 8 * kHeaderBytes + bits * group.size();
      PutNumber<int32_t>(at, grid.lowest);
      PutNumber<uint8_t>(at, bits);
      kernels::PackCodes(codes.first(group.size()), grid.lowest, bits, at);
      at += kernels::PackedBytes(group.size(), bits);
    }
    encoded.bytes = {start, at};
    return encoded;
  }

  Status Decode(const CodecCall&, std::span<const uint8_t> bytes, std::span<const float>,
                std::span<float> out) const override {
    for (size_t offset = 0; offset < out.size(); offset += kGroupSize) {
      const auto group = out.subspan(offset, std::min(kGroupSize, out.size() - offset));
      if (bytes.size() < kHeaderBytes) return BadInput("it is cut short");
      const uint8_t* at = bytes.data();
      const Grid grid = {0, step_, TakeNumber<int32_t>(at)};
      const int bits = TakeNumber<uint8_t>(at);
      if (bits > 31) return BadInput("its codes have ", bits, " bits");
      const size_t size = kHeaderBytes + kernels::PackedBytes(group.size(), bits);
      if (bytes.size() < size) return BadInput("it is cut short");
      kernels::UnpackPoints(at, grid, bits, group);
      bytes = bytes.subspan(size);
    }
    return bytes.empty() ? OkStatus() : BadInput("it is too long");
  }

 private:
  static constexpr size_t kHeaderBytes = 5;
};

class EntropyCoder final : public Steps {
 public:
  using Steps::Steps;

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    if (values.empty()) return Encoded{};
    AGGREX_ASSIGN(const Grid grid, GridOf(values));
    const auto bytes = call.scratch.Allocate<uint8_t>(kernels::GammaRoom(values.size()));
    const auto codes = call.scratch.Allocate<int32_t>(values.size());
    const auto positions = call.scratch.Allocate<int32_t>(values.size() + 16);
    const double error =
        kernels::RoundToGrid(values, grid, RoundingKey(rounding_, call, 0), codes.data());
    const size_t count = kernels::FindNonZero(codes, positions.data());
    const int64_t bits = kernels::GammaEncode(codes, positions.first(count), bytes.data());
    return Encoded{.bytes = bytes.first((bits + 7) / 8), .bits = bits, .squared_error = error};
  }

  Status Decode(const CodecCall&, std::span<const uint8_t> bytes, std::span<const float>,
                std::span<float> out) const override {
    if (kernels::GammaDecode(bytes, step_, out)) return OkStatus();
    return BadInput("it does not spell ", out.size(), " values");
  }
};

}  // namespace

CodecPtr MakeDiscretizer(float step, Rounding rounding) {
  return std::make_unique<Discretizer>(step, rounding);
}

CodecPtr MakeEntropyCoder(float step, Rounding rounding) {
  return std::make_unique<EntropyCoder>(step, rounding);
}

}  // namespace aggrex
