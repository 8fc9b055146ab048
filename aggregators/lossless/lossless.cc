// Codecs that pass every float on, and lose nothing themselves.
#include <algorithm>
#include <bit>

#include "aggregators/lossless/lossless.pb.h"
#include "core/codec.h"
#include "core/plugin.h"
#include "kernels/codecs/arithmetic.h"
#include "kernels/codecs/random.h"
#include "kernels/codecs/rotation.h"

namespace aggrex {
namespace {

class Identity final : public Codec {
 public:
  Form form() const override { return {.decodes = false}; }
  StatusOr<Encoded> Encode(const CodecCall&, std::span<const float> values) const override {
    return Encoded{.rest = values};
  }
};

// Rotates pieces of one size. The last ends with the values and may overlap the one before it,
// which keeps the whole a rotation without any padding.
class Rotation final : public Codec {
 public:
  Form form() const override { return {.decodes = false, .finishes = true}; }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    const std::span<float> rotated = call.scratch.Allocate<float>(values.size());
    std::copy_n(values.data(), values.size(), rotated.data());
    for (size_t i = 0; i < Pieces(rotated); ++i) Apply(kernels::Rotate, call, rotated, i);
    return Encoded{.rest = rotated};
  }

  void Finish(const CodecCall& call, std::span<float> values) const override {
    for (size_t i = Pieces(values); i-- > 0;) Apply(kernels::Unrotate, call, values, i);
  }

 private:
  static size_t PieceSize(std::span<float> values) {
    return std::min(std::bit_floor(values.size()), kernels::kLargestPiece);
  }
  static size_t Pieces(std::span<float> values) {
    return values.empty() ? 0 : (values.size() - 1) / PieceSize(values) + 1;
  }
  static void Apply(decltype(kernels::Rotate) rotate, const CodecCall& call,
                    std::span<float> values, size_t piece) {
    const size_t size = PieceSize(values), start = std::min(piece * size, values.size() - size);
    rotate(kernels::RandomWord(call.shared_key, call.block.position + start),
           values.subspan(start, size));
  }
};

// Seide et al., "1-Bit Stochastic Gradient Descent" (2014): what a round loses joins the next.
class ErrorFeedback final : public Codec {
 public:
  explicit ErrorFeedback(const Stage& stage) : key_(stage.Key("residual")) {}

  Form form() const override { return {.decodes = false, .feeds_back = true}; }

  // The residual holds the coded blocks end to end.
  StatusOr<std::any> Plan(const RoundContext&, const Client& client,
                          std::span<const Block* const> blocks, Reader) const override {
    Residuals residuals;
    size_t size = 0;
    for (const Block* block : blocks) {
      residuals.offsets[block->index] = size;
      size += block->size;
    }
    if (client.state && client.state->arrays.contains(key_)) {
      const Array& last = client.state->arrays.at(key_);
      if (last.dtype != DType::kF32 || last.size != size) {
        return BadInput("the client's state was kept for another model");
      }
      residuals.last = last.as<float>();
    }
    if (client.next_state) {
      const Array next = client.next_state->arrays[key_] = Array::Uninitialized(DType::kF32, size);
      residuals.next = next.as<float>();
    }
    return std::any(std::move(residuals));
  }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    const auto& residuals = std::any_cast<const Residuals&>(*call.plan);
    if (residuals.last.empty()) return Encoded{.rest = values};
    const std::span<float> owed = call.scratch.Allocate<float>(values.size());
    kernels::AddMultiple(values, 1, residuals.Of(residuals.last, call.block), owed.data());
    return Encoded{.rest = owed};
  }

  void Residual(const CodecCall& call, std::span<const float> lost) const override {
    const auto& residuals = std::any_cast<const Residuals&>(*call.plan);
    if (residuals.next.empty()) return;
    std::copy_n(lost.data(), lost.size(), residuals.Of(residuals.next, call.block).data());
  }

 private:
  struct Residuals {
    std::map<int, size_t> offsets;  // By block.
    std::span<float> last;          // Empty in a client's first round.
    std::span<float> next;          // Empty if nobody keeps it.

    std::span<float> Of(std::span<float> residual, const Block& block) const {
      return residual.subspan(offsets.at(block.index), block.size);
    }
  };

  std::string key_;
};

constexpr Traits kLossless = {.linear = true, .needs_floats = true, .encodes = true};

StatusOr<CodecPtr> MakeIdentity(const IdentityConfig&, Builder& builder) {
  AGGREX_TRY(builder.Declare(kLossless));
  return std::make_unique<Identity>();
}

StatusOr<CodecPtr> MakeRotation(const RotateConfig&, Builder& builder) {
  AGGREX_TRY(builder.Declare(kLossless));
  return std::make_unique<Rotation>();
}

StatusOr<CodecPtr> MakeErrorFeedback(const ErrorFeedbackConfig&, Builder& builder) {
  Traits traits = kLossyCodec;
  traits.keeps_client_state = true;
  traits.biased = true;
  AGGREX_TRY(builder.Declare(traits));
  return std::make_unique<ErrorFeedback>(builder.stage());
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("identity rotate error_feedback", registrar) {
  registrar.AddCodec("identity", "Sends values as float32", aggrex::MakeIdentity);
  registrar.AddCodec("rotate", "Spreads outliers by a random rotation that all clients share",
                     aggrex::MakeRotation);
  registrar.AddCodec("error_feedback",
                     "Keeps at each client what the codecs behind it lose, and sends it later",
                     aggrex::MakeErrorFeedback);
}
