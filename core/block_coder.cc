#include "core/block_coder.h"

#include <algorithm>
#include <cmath>

#include "kernels/codecs/arithmetic.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

using Payload = std::span<const uint8_t>;

Payload BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size_bytes()};
}

// Lays the parts end to end, each but the last behind its length.
Payload Join(std::span<const Payload> parts, Arena& scratch) {
  size_t size = (parts.size() - 1) * sizeof(uint32_t);
  for (const Payload& part : parts) size += part.size();
  const std::span<uint8_t> joined = scratch.Allocate<uint8_t>(size);
  uint8_t* at = joined.data();
  for (const Payload& part : parts) {
    if (&part != &parts.back()) PutNumber<uint32_t>(at, part.size());
    at = std::copy_n(part.data(), part.size(), at);
  }
  return joined;
}

StatusOr<Payload> TakePart(Payload& joined) {
  if (joined.size() < sizeof(uint32_t)) return BadInput("it is cut short");
  const uint8_t* at = joined.data();
  const size_t size = TakeNumber<uint32_t>(at);
  if (size > joined.size() - sizeof(uint32_t)) return BadInput("it is cut short");
  joined = joined.subspan(sizeof(uint32_t) + size);
  return Payload(at, size);
}

}  // namespace

BlockCoder::BlockCoder(std::span<const ChainLink> links, const RoundContext& round, Client client)
    : round_(round), client_(std::move(client)) {
  for (const ChainLink& link : links) {
    steps_.push_back({link, link.codec->form(), round.RandomKey(link.stage.label, ""),
                      round.RandomKey(link.stage.label, client_.id())});
  }
}

CodecCall BlockCoder::Call(const Step& step, const Block& block, Arena& scratch) const {
  return {round_, block, scratch, step.shared_key, step.client_key, &client_, &step.plan};
}

Status BlockCoder::Plan(std::span<const Block* const> blocks) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto read = [&](const Block& block, Arena& scratch) {
      std::vector<Encoded> parts;
      return Run(i, block, false, parts, scratch);
    };
    AGGREX_ASSIGN(steps_[i].plan, steps_[i].link.codec->Plan(round_, client_, blocks, read));
  }
  return OkStatus();
}

Status BlockCoder::Blame(const Status& cause, const Block& block, Arena& scratch) const {
  if (!IsBadInput(cause)) return cause;
  const std::span<const float> values = client_.ReadFloats(block, scratch);
  const auto largest = std::ranges::max_element(values, {}, [](float x) { return std::abs(x); });
  // A value that is not finite has rejected the client by now, and in better words.
  client_.Reject(At(cause, block.TensorAt(largest - values.begin())), block.index);
  return client_.verdict();
}

StatusOr<std::span<const float>> BlockCoder::Run(size_t count, const Block& block, bool first,
                                                 std::vector<Encoded>& parts,
                                                 Arena& scratch) const {
  const View view = client_.Read(block, scratch);
  const bool raw = count > 0 && steps_[0].form.takes_raw;
  std::span<const float> values(view.as<float>(), view.size);
  double scale = view.scale;
  if (view.dtype != DType::kF32 || (scale != 1 && !(raw && scale > 0))) {
    const std::span<float> converted = scratch.Allocate<float>(view.size);
    if (!kernels::ToFloat(view, converted.data())) {
      return Blame(BadInput("a value does not fit float32"), block, scratch);
    }
    values = converted;
    scale = 1;
  } else if (!raw && !client_.CheckFinite(block, view)) {
    return client_.verdict();
  }

  for (const Step& step : std::span(steps_).first(count)) {
    CodecCall call = Call(step, block, scratch);
    call.scale = scale;
    call.first = first;
    StatusOr<Encoded> part = step.link.codec->Encode(call, values);
    if (part.ok() && part->rest.data() != values.data() && !step.form.selects &&
        kernels::FindNonFinite({DType::kF32, part->rest.data(), part->rest.size()}) <
            part->rest.size()) {
      part = BadInput("a value is too large for float32");
    }
    if (!part.ok()) return Blame(At(part.status(), step.link.stage.label), block, scratch);
    parts.push_back(*part);
    values = part->rest;
  }
  return values;
}

StatusOr<BlockCoder::Coded> BlockCoder::Encode(const Block& block, bool first,
                                               Arena& scratch) const {
  std::vector<Encoded> parts;
  AGGREX_ASSIGN(const std::span<const float> rest,
                Run(steps_.size(), block, first, parts, scratch));

  Coded coded = {.bits = static_cast<int64_t>(rest.size_bytes() * 8)};
  std::vector<Payload> pieces;
  for (size_t i = 0; i < steps_.size(); ++i) {
    coded.bits += parts[i].bits;
    coded.squared_error += parts[i].squared_error;
    if (steps_[i].form.decodes) pieces.push_back(parts[i].bytes);
  }
  const bool terminal = steps_.back().form.terminal;
  if (!terminal) pieces.push_back(BytesOf(rest));
  const Payload bytes = terminal && pieces.size() == 1 ? pieces[0] : Join(pieces, scratch);
  coded.view = {DType::kU8, bytes.data(), bytes.size()};

  if (steps_[0].form.feeds_back) {
    AGGREX_TRY(FeedBack(block, parts[0].rest, first, coded, scratch));
  } else if (round_.parameters.numbers.contains(kFeedbackParameter)) {
    AGGREX_TRY(FeedBack(block, client_.ReadFloats(block, scratch), first, coded, scratch));
  }
  return coded;
}

// Where a codec's error is larger than its input, feeding it back would make it grow without bound.
// A block that comes near that is shrunk to its best fit, which leaves less than there was.
Status BlockCoder::FeedBack(const Block& block, std::span<const float> sent, bool first,
                            Coded& coded, Arena& scratch) const {
  const Arena::Scope scope(scratch);
  const std::span<float> values = scratch.Allocate<float>(block.size);
  AGGREX_TRY(Decode(block, coded.view, 0, values, scratch));
  const double along = kernels::Dot(values, sent), power = kernels::Dot(values, values);
  if (!std::isfinite(power)) return Blame(BadInput("a value is too large to code"), block, scratch);
  const float gain = power > 1.75 * along && power > 0 ? std::max(along / power, 0.0) : 1;
  coded.view.scale = gain;
  kernels::AddMultiple(sent, -gain, values, values.data());
  coded.squared_error = kernels::Dot(values, values);
  if (first) steps_[0].link.codec->Residual(Call(steps_[0], block, scratch), values);
  return OkStatus();
}

Status BlockCoder::Decode(const Block& block, View coded, size_t deferred, std::span<float> out,
                          Arena& scratch) const {
  const auto malformed = [&](const Status& cause) {
    return At(cause, "the code of ", block.TensorAt(0), " is malformed");
  };
  if (coded.dtype != DType::kU8) return malformed(BadInput("it is not bytes"));

  // Forward: each link's bytes, and where it decodes to.
  Payload left(coded.as<uint8_t>(), coded.size);
  std::vector<std::pair<Payload, std::span<float>>> parts;
  std::span<float> values = out;
  for (const Step& step : steps_) {
    const bool has_length = step.form.decodes && !step.form.terminal;
    const StatusOr<Payload> bytes = has_length ? TakePart(left) : left;
    if (!bytes.ok()) return malformed(bytes.status());
    parts.emplace_back(*bytes, values);
    if (!has_length) continue;
    const StatusOr<size_t> size = step.link.codec->Selected(*bytes, values.size());
    if (!size.ok()) return malformed(size.status());
    values = scratch.Allocate<float>(*size);
  }
  if (steps_.back().form.terminal) {
    values = {};
  } else {
    if (const Status fits = ExpectBytes(left, values.size_bytes()); !fits.ok())
      return malformed(fits);
    std::copy_n(left.data(), left.size(), reinterpret_cast<uint8_t*>(values.data()));
  }

  for (size_t i = steps_.size(); i-- > 0;) {
    const Step& step = steps_[i];
    const auto& [bytes, decoded] = parts[i];
    if (step.form.decodes) {
      const CodecCall call = {round_, block, scratch, step.shared_key, step.client_key};
      const Status status = step.link.codec->Decode(call, bytes, values, decoded);
      if (!status.ok()) return malformed(status);
    }
    values = decoded;
    if (step.form.finishes && i >= deferred) {
      step.link.codec->Finish({round_, block, scratch, step.shared_key}, values);
    }
  }
  return OkStatus();
}

}  // namespace aggrex
