// Keeps each tensor's largest magnitudes. A block's bytes are the number of values that it keeps,
// and their positions as a list or as a bitmap, whichever is shorter.
#include <algorithm>
#include <bit>
#include <cmath>

#include "aggregators/top_k/cuts.h"
#include "aggregators/top_k/top_k.pb.h"
#include "core/plugin.h"
#include "kernels/codecs/arithmetic.h"
#include "kernels/codecs/selection.h"

namespace aggrex {
namespace {

using Position = uint16_t;
static_assert(kBlockSize < 1 << 16);

size_t PositionBytes(size_t count, size_t size) {
  return std::min(count * sizeof(Position), (size + 7) / 8);
}
bool IsList(size_t count, size_t size) { return count * sizeof(Position) <= (size + 7) / 8; }

// Drops the last values that equal the cut's magnitude, until its count is left.
void DropTies(const Cut& cut, size_t found, float* kept, int32_t* positions) {
  size_t ties =
      cut.count - kernels::CountAtLeast({kept, found}, std::nextafter(cut.magnitude, INFINITY));
  for (size_t from = 0, to = 0; to < cut.count; ++from) {
    const bool tie = std::abs(kept[from]) == cut.magnitude;
    if (tie && ties == 0) continue;
    ties -= tie;
    kept[to] = kept[from];
    positions[to++] = positions[from];
  }
}

class TopK final : public Codec {
 public:
  explicit TopK(double fraction) : fraction_(fraction) {}

  Form form() const override { return {.selects = true, .needs_tensors = true}; }

  StatusOr<std::any> Plan(const RoundContext& round, const Client&,
                          std::span<const Block* const> blocks, Reader read) const override {
    AGGREX_ASSIGN(Cuts cuts, FindCuts(fraction_, blocks, read, *round.executor));
    return std::any(std::move(cuts));
  }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    float* const kept = call.scratch.Allocate<float>(values.size() + 16).data();
    int32_t* const positions = call.scratch.Allocate<int32_t>(values.size() + 16).data();
    size_t count = 0, offset = 0;
    for (const Segment& segment : call.block.segments) {
      const std::span<const float> part = values.subspan(offset, segment.size);
      const Cut cut = CutOf(call, segment, part);
      const size_t found =
          kernels::KeepAtLeast(part, cut.magnitude, offset, kept + count, positions + count);
      if (found < cut.count) return BadInput("its values changed while they were read");
      if (found > cut.count) DropTies(cut, found, kept + count, positions + count);
      count += cut.count;
      offset += segment.size;
    }

    const auto bytes =
        call.scratch.Allocate<uint8_t>(sizeof(Position) + PositionBytes(count, values.size()));
    uint8_t* at = bytes.data();
    PutNumber<Position>(at, count);
    if (IsList(count, values.size())) {
      for (size_t i = 0; i < count; ++i) PutNumber<Position>(at, positions[i]);
    } else {
      std::ranges::fill(bytes.subspan(sizeof(Position)), 0);
      for (size_t i = 0; i < count; ++i) at[positions[i] >> 3] |= 1 << (positions[i] & 7);
    }
    const std::span<const float> rest(kept, count);
    return Encoded{
        .bytes = bytes,
        .bits = static_cast<int64_t>(std::min(16 * count, values.size())),
        .rest = rest,
        .squared_error = std::max(kernels::Dot(values, values) - kernels::Dot(rest, rest), 0.0)};
  }

  StatusOr<size_t> Selected(std::span<const uint8_t> bytes, size_t size) const override {
    if (bytes.size() < sizeof(Position)) return BadInput("it is cut short");
    const uint8_t* at = bytes.data();
    const size_t count = TakeNumber<Position>(at);
    if (count > size) return BadInput("it keeps ", count, " of ", size, " values");
    AGGREX_TRY(ExpectBytes(bytes, sizeof(Position) + PositionBytes(count, size)));
    return count;
  }

  Status Decode(const CodecCall&, std::span<const uint8_t> bytes, std::span<const float> rest,
                std::span<float> out) const override {
    const auto misplaced = [] { return BadInput("its positions do not fit its values"); };
    std::ranges::fill(out, 0.0f);
    const uint8_t* at = bytes.data() + sizeof(Position);
    if (IsList(rest.size(), out.size())) {
      size_t next = 0;
      for (const float value : rest) {
        const size_t position = TakeNumber<Position>(at);
        if (position < next || position >= out.size()) return misplaced();
        out[position] = value;
        next = position + 1;
      }
      return OkStatus();
    }
    size_t done = 0;
    for (size_t start = 0; start < out.size(); start += 64) {
      uint64_t word = TakeNumber<uint64_t>(at);
      if (const size_t left = out.size() - start; left < 64) word &= (uint64_t{1} << left) - 1;
      for (; word; word &= word - 1) {
        if (done == rest.size()) return misplaced();
        out[start + std::countr_zero(word)] = rest[done++];
      }
    }
    return done == rest.size() ? OkStatus() : misplaced();
  }

 private:
  Cut CutOf(const CodecCall& call, const Segment& segment, std::span<const float> values) const {
    if (segment.size < call.block.model[segment.tensor].size()) {
      return std::any_cast<const Cuts&>(*call.plan).at({call.block.index, segment.tensor});
    }
    const size_t count = KeptOf(fraction_, segment.size);
    return {kernels::MagnitudeAt(values, count - 1), count};
  }

  double fraction_;
};

StatusOr<CodecPtr> MakeTopK(const TopKConfig& config, Builder& builder) {
  Traits traits = kLossyCodec;
  traits.biased = true;
  traits.raises_norm = false;
  AGGREX_TRY(builder.Declare(traits));
  if (!config.has_fraction()) return BadUsage("fraction is required: the share of values to keep");
  if (!(config.fraction() > 0 && config.fraction() <= 1)) {
    return BadUsage("fraction must be above 0 and at most 1, not ", config.fraction());
  }
  return std::make_unique<TopK>(config.fraction());
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("top_k", registrar) {
  registrar.AddCodec("top_k", "Sends the values of largest magnitude in each tensor",
                     aggrex::MakeTopK);
}
