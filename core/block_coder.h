// Runs one client's blocks through a chain of codecs, in either direction.
#pragma once

#include <any>
#include <span>
#include <vector>

#include "core/codec_chain.h"

namespace aggrex {

// A round parameter that says that what a message loses is sent again later, as in a stateful
// broadcast. Blocks are then shrunk as they are behind a codec that feeds back.
inline constexpr char kFeedbackParameter[] = "feedback";

inline bool IsCoded(const Block& block) {
  return block.is_float() && block.role == Role::kParameter;
}

// The links and the round must outlive it. Const methods are thread-safe.
class BlockCoder {
 public:
  BlockCoder(std::span<const ChainLink> links, const RoundContext& round, Client client);

  // Comes before Encode.
  Status Plan(std::span<const Block* const> blocks);

  struct Coded {
    View view;
    int64_t bits = 0;
    double squared_error = 0;
  };
  StatusOr<Coded> Encode(const Block& block, bool first, Arena& scratch) const;

  // Undoes the chain, but for the Finish steps of the first `deferred` links. `coded` has 64
  // readable bytes behind it, and its scale is left to the caller.
  Status Decode(const Block& block, View coded, size_t deferred, std::span<float> out,
                Arena& scratch) const;

  const Client& client() const { return client_; }

 private:
  struct Step {
    const ChainLink& link;
    Codec::Form form;
    uint64_t shared_key;
    uint64_t client_key;
    std::any plan;
  };

  CodecCall Call(const Step& step, const Block& block, Arena& scratch) const;
  // Encodes with the first `count` links, and returns the floats that are left.
  StatusOr<std::span<const float>> Run(size_t count, const Block& block, bool first,
                                       std::vector<Encoded>& parts, Arena& scratch) const;
  Status Blame(const Status& cause, const Block& block, Arena& scratch) const;
  Status FeedBack(const Block& block, std::span<const float> sent, bool first, Coded& coded,
                  Arena& scratch) const;

  const RoundContext& round_;
  Client client_;
  std::vector<Step> steps_;
};

}  // namespace aggrex
