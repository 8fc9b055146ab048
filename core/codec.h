// The interface of codecs, for gather and broadcast alike.
//
// Neighbouring codecs in a spec form a chain. Each turns a block's floats into bytes of its own,
// floats for the next codec, or both; floats left at the end travel as they are. Only float blocks
// of Role::kParameter are coded. Decoding undoes the chain from the back, Decode and then Finish
// for each codec, and the engine moves every Finish that commutes with the sum behind it.
#pragma once

#include <any>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/process.h"

namespace aggrex {

// One codec's work on one block of one client.
struct CodecCall {
  const RoundContext& round;
  const Block& block;
  // Null in Finish. Side values go through Note, since a block may be coded more than once.
  const Client* client;
  // Keys for a counter-based generator, from (seed, round, stage, block) and from those and the
  // client. The second is zero in Finish.
  uint64_t shared_key;
  uint64_t client_key;
  const std::any& plan;  // From Plan; empty when decoding.
  Arena& scratch;
  bool first;  // Whether this is the first time that the block is coded.

  void Note(Side side, double value) const {
    if (first) client->Note(side, value);
  }
};

struct Encoded {
  std::span<const std::byte> bytes;  // In the call's scratch.
  int64_t bits = 0;                  // The payload among them, before padding.
  std::span<const float> rest;       // For the next codec; may be the input.
};

// Immutable and thread-safe. A codec sees only finite floats.
class Codec {
 public:
  struct Form {
    // It passes no floats on, so it ends its chain.
    bool terminal = false;
    // It passes on fewer floats than it took, which no longer line up with Block::segments.
    bool selects = false;
    // Its input must line up with Block::segments.
    bool needs_tensors = false;
    // It has a Decode step that depends on the client, so no Finish behind it can be deferred.
    bool decodes = true;
    // It has a Finish step.
    bool finishes = false;
    // It wants Residual called.
    bool feeds_back = false;
  };
  // The floats that reach the codec from a block.
  using Reader = absl::FunctionRef<std::span<const float>(const Block&, Arena&)>;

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
                                  std::span<const Block* const> /*blocks*/, Reader /*read*/,
                                  Arena& /*scratch*/) const {
    return std::any();
  }

  virtual StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const = 0;

  // How many floats Encode passed on, given that it took `size` and wrote `bytes`.
  virtual StatusOr<size_t> RestSize(const CodecCall& /*call*/, std::span<const std::byte> /*bytes*/,
                                    size_t size) const {
    return form().terminal ? 0 : size;
  }
  // Before the sum: fills `out`, which is as long as Encode's input. `bytes` is untrusted and
  // unaligned; anything malformed is BadInput.
  virtual Status Decode(const CodecCall& call, std::span<const std::byte> bytes,
                        std::span<const float> rest, std::span<float> out) const;
  // The linear rest of decoding, the same for all clients: after the sum where the engine can.
  virtual void Finish(const CodecCall& /*call*/, std::span<float> /*values*/) const {}

  // At the client: what this codec passed on, and what the server will make of it.
  virtual void Residual(const CodecCall& /*call*/, std::span<const float> /*sent*/,
                        std::span<const float> /*received*/) const {}
};
using CodecPtr = std::unique_ptr<const Codec>;

}  // namespace aggrex
