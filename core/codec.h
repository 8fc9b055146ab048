// The interface of codecs, for gather and broadcast alike. docs/codecs.md has an example.
//
// Neighbouring codecs in a spec form a chain. Each turns a block's floats into bytes of its own,
// floats for the next codec, or both; floats left at the end travel as they are. Only float blocks
// of Role::kParameter are coded. Decoding undoes the chain from the back, Decode and then Finish
// for each codec, and the engine moves every Finish that commutes with the sum behind it.
#pragma once

#include <any>
#include <cstring>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/process.h"

namespace aggrex {

// One codec's work on one block of one client.
struct CodecCall {
  const RoundContext& round;
  const Block& block;
  Arena& scratch;
  // Keys for a counter-based generator, from (seed, round, stage) and from those and the client.
  // Count from Block::position. The second is zero in Finish.
  uint64_t shared_key = 0;
  uint64_t client_key = 0;

  // The rest is set at the client alone.
  const Client* client = nullptr;
  const std::any* plan = nullptr;  // From Plan.
  double scale = 1;                // Positive; see Form::takes_raw.
  bool first = false;              // A block may be coded more than once, but counts once.

  void Note(Side side, double value) const {
    if (first) client->Note(side, value);
  }
};

struct Encoded {
  std::span<const uint8_t> bytes;  // In the call's scratch.
  int64_t bits = 0;                // The payload among them, before padding.
  std::span<const float> rest;     // For the next codec; may be the input.
  // What this codec loses even if `rest` arrives exactly. A chain adds these up.
  double squared_error = 0;
};

// Immutable and thread-safe.
class Codec {
 public:
  struct Form {
    // It passes no floats on, so it ends its chain.
    bool terminal = false;
    // It passes on fewer floats than it took, which no longer line up with Block::segments.
    bool selects = false;
    // Its input must line up with Block::segments.
    bool needs_tensors = false;
    // It has a Decode step, so no Finish behind it commutes with the sum.
    bool decodes = true;
    // It has a Finish step.
    bool finishes = false;
    // It wants Residual called, and so starts its chain.
    bool feeds_back = false;
    // Other codecs see only finite floats. This one, which is terminal, saves that pass: Encode
    // multiplies its input by CodecCall::scale, and fails if a value is not finite.
    bool takes_raw = false;
  };
  // The floats that reach the codec from a block. Thread-safe.
  using Reader = absl::FunctionRef<StatusOr<std::span<const float>>(const Block&, Arena&)>;

  virtual ~Codec() = default;
  virtual Form form() const = 0;

  // As in Process.
  virtual void Initialize(Record& /*state*/) const {}
  virtual Status Prepare(RoundContext& /*round*/) const { return OkStatus(); }
  virtual Status Update(RoundContext& /*round*/, const Totals& /*totals*/,
                        Findings& /*findings*/) const {
    return OkStatus();
  }

  // Before a client's first block: any passes over its coded `blocks`, for a scale or threshold
  // per tensor, and any new entries of Client::next_state.
  virtual StatusOr<std::any> Plan(const RoundContext& /*round*/, const Client& /*client*/,
                                  std::span<const Block* const> /*blocks*/, Reader /*read*/) const {
    return std::any();
  }

  // `values` may be empty. BadInput says why the largest of them cannot be coded.
  virtual StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const = 0;

  // For a codec that selects: how many floats Encode passed on, given that it took `size`.
  virtual StatusOr<size_t> Selected(std::span<const uint8_t> /*bytes*/, size_t size) const {
    return size;
  }
  // Before the sum: fills `out`, which is as long as Encode's input. `bytes` is untrusted and
  // unaligned, with 64 readable bytes behind it; anything malformed is BadInput.
  virtual Status Decode(const CodecCall& /*call*/, std::span<const uint8_t> /*bytes*/,
                        std::span<const float> /*rest*/, std::span<float> /*out*/) const {
    return Failure("the codec has no Decode step");
  }
  // The linear rest of decoding, the same for all clients: after the sum where the engine can.
  virtual void Finish(const CodecCall& /*call*/, std::span<float> /*values*/) const {}

  // At the client, once a block: what this codec passed on, less what the server will make of it.
  virtual void Residual(const CodecCall& /*call*/, std::span<const float> /*lost*/) const {}
};
using CodecPtr = std::unique_ptr<const Codec>;

// What most codecs declare; they add `biased` and the like.
inline constexpr Traits kLossyCodec = {.needs_deltas = true,
                                       .needs_floats = true,
                                       .raises_norm = true,
                                       .needs_single_clients = true,
                                       .encodes = true};

// Numbers in a codec's bytes are little-endian and unaligned. Both functions move `at` on.
template <typename T>
void PutNumber(uint8_t*& at, T number) {
  std::memcpy(at, &number, sizeof number);
  at += sizeof number;
}
template <typename T>
T TakeNumber(const uint8_t*& at) {
  T number;
  std::memcpy(&number, at, sizeof number);
  at += sizeof number;
  return number;
}

inline Status ExpectBytes(std::span<const uint8_t> bytes, size_t size) {
  return bytes.size() == size ? OkStatus() : BadInput(bytes.size(), " bytes in place of ", size);
}

}  // namespace aggrex
