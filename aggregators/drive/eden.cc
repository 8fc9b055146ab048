#include <algorithm>
#include <bit>
#include <cmath>

#include "aggregators/drive/codecs.h"
#include "kernels/codecs/random.h"
#include "kernels/codecs/rotation.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

using kernels::EdenPiece;
using kernels::kLargestPiece;
using kernels::kSmallestPiece;

class EdenCodec final : public Codec {
 public:
  EdenCodec(double bits, Scaling scaling) : bits_(bits), scaling_(scaling) {}

  Form form() const override { return {.terminal = true, .takes_raw = true}; }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    const std::span<uint8_t> bytes = call.scratch.Allocate<uint8_t>(Bytes(values.size()));
    Encoded encoded = {.bytes = bytes, .bits = static_cast<int64_t>(8 * bytes.size())};
    uint8_t* at = bytes.data();
    size_t done = 0;
    while (const auto piece = PieceAt(done, values.size(), Key(call, done))) {
      const auto part = values.subspan(done, std::min(piece->size, values.size() - done));
      AGGREX_ASSIGN(const double error, EncodePiece(call, *piece, part, at));
      encoded.squared_error += error;
      at += sizeof(float) + piece->bytes();
      done += part.size();
    }
    for (const float value : values.subspan(done)) {
      if (!std::isfinite(value)) return TooLarge();
      PutNumber<float>(at, value * call.scale);
    }
    return encoded;
  }

  Status Decode(const CodecCall& call, std::span<const uint8_t> bytes, std::span<const float>,
                std::span<float> out) const override {
    AGGREX_TRY(ExpectBytes(bytes, Bytes(out.size())));
    const uint8_t* at = bytes.data();
    size_t done = 0;
    while (const auto piece = PieceAt(done, out.size(), Key(call, done))) {
      const auto part = out.subspan(done, std::min(piece->size, out.size() - done));
      DecodePiece(call, *piece, at, part);
      at += sizeof(float) + piece->bytes();
      done += part.size();
    }
    for (float& value : out.subspan(done)) value = TakeNumber<float>(at);
    return OkStatus();
  }

 private:
  static Status TooLarge() { return BadInput("a value is too large for float32 once rotated"); }

  static uint64_t Key(const CodecCall& call, size_t done) {
    return kernels::RandomWord(call.client_key, call.block.position + done);
  }

  // The largest piece that the values from `done` on fill, once padded to a whole smallest piece.
  // Empty where they are so few that sending them uncoded takes no more.
  std::optional<EdenPiece> PieceAt(size_t done, size_t size, uint64_t key) const {
    const size_t left = size - done;
    const size_t padded = (left + kSmallestPiece - 1) / kSmallestPiece * kSmallestPiece;
    EdenPiece piece = {key, std::min(std::bit_floor(padded), kLargestPiece),
                       static_cast<int>(bits_)};
    // Rotated values are alike, so the first ones serve as well as a random choice.
    piece.wide = 16 * static_cast<size_t>(std::round((bits_ - piece.bits) * piece.size / 16));
    if (left * sizeof(float) <= sizeof(float) + piece.bytes()) return std::nullopt;
    return piece;
  }

  size_t Bytes(size_t size) const {
    size_t bytes = 0, done = 0;
    while (const auto piece = PieceAt(done, size, 0)) {
      bytes += sizeof(float) + piece->bytes();
      done = std::min(done + piece->size, size);
    }
    return bytes + (size - done) * sizeof(float);
  }

  // Writes the scale and the planes, and returns the squared error.
  StatusOr<double> EncodePiece(const CodecCall& call, const EdenPiece& piece,
                               std::span<const float> values, uint8_t* out) const {
    const Arena::Scope scope(call.scratch);
    uint8_t* const planes = out + sizeof(float);
    // Two rounds leave a piece measurably biased if it is small, or if a few values hold its whole
    // norm. Such a piece first takes two more, and says so in the sign of its scale.
    bool twice = piece.size < kLargestPiece;
    const auto encode_copy = [&](double factor) {
      const std::span<float> copy = call.scratch.Allocate<float>(piece.size);
      const auto scaled = [&](float value) -> float { return value * factor; };
      std::fill(std::ranges::transform(values, copy.begin(), scaled).out, copy.end(), 0.0f);
      if (twice) kernels::Rotate(~piece.key, copy);
      return kernels::EdenEncode(piece, copy.data(), planes);
    };
    const bool padded = values.size() < piece.size;
    kernels::EdenProducts sums =
        padded || twice ? encode_copy(1) : kernels::EdenEncode(piece, values.data(), planes);
    int exponent = 0;
    if (sums.l1 != 0 && !(std::isfinite(sums.yy) && sums.yy > 0x1p-80)) {
      // The squares left float32's range, so start again with the largest value near one.
      if (kernels::FindNonFinite({DType::kF32, values.data(), values.size()}) < values.size()) {
        return TooLarge();
      }
      exponent = std::ilogb(std::ranges::max(values, {}, [](float x) { return std::abs(x); }));
      sums = encode_copy(std::ldexp(1.0, -exponent));
    }
    if (!twice && sums.l1 * sums.l1 < 16 * sums.yy) {
      twice = true;
      sums = encode_copy(std::ldexp(1.0, -exponent));
    }
    const double unit = std::ldexp(call.scale, exponent);
    const double scale = ScaleOf(scaling_, sums.yy, sums.qy, sums.qq);
    if (!std::isfinite(static_cast<float>(scale * unit))) return TooLarge();
    uint8_t* at = out;
    PutNumber<float>(at, std::copysign(scale * unit, twice ? -1 : 1));
    if (!padded) return SquaredError(scale, sums.yy, sums.qy, sums.qq) * unit * unit;

    // The error that falls on the padding is dropped with it, so the rest must be measured.
    const std::span<float> decoded = call.scratch.Allocate<float>(values.size());
    DecodePiece(call, piece, out, decoded);
    double error = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double difference = decoded[i] - values[i] * call.scale;
      error += difference * difference;
    }
    if (!std::isfinite(error)) return TooLarge();
    return error;
  }

  static void DecodePiece(const CodecCall& call, const EdenPiece& piece, const uint8_t* at,
                          std::span<float> out) {
    const float scale = TakeNumber<float>(at);
    const bool padded = out.size() < piece.size;
    const std::span<float> whole = padded ? call.scratch.Allocate<float>(piece.size) : out;
    kernels::EdenDecode(piece, at, std::abs(scale), whole.data());
    if (std::signbit(scale)) kernels::Unrotate(~piece.key, whole);
    if (padded) std::ranges::copy(whole.first(out.size()), out.begin());
  }

  double bits_;
  Scaling scaling_;
};

}  // namespace

CodecPtr MakeEden(double bits, Scaling scaling) {
  return std::make_unique<EdenCodec>(bits, scaling);
}

}  // namespace aggrex
