// The messages of the masking protocol, and the keys that both ends derive. A message is a Header,
// a body and a CRC-32C, all little-endian. docs/secure-sum.md lists the bodies.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/protocol.h"
#include "kernels/privacy/shamir.h"
#include "kernels/privacy/words.h"

namespace aggrex::secagg {

using crypto::Digest;
using crypto::Key;
using crypto::PublicKey;

enum class Step : uint8_t { kAdvertise, kShare, kMask, kUnmask, kOver };

struct Header {
  std::array<char, 4> tag = {'A', 'G', 'X', 'P'};
  uint16_t version = 1;
  Step step = Step::kAdvertise;
  uint8_t is_reply = 0;
  uint32_t place = 0;  // The client's, on the ring.
  uint32_t clients = 0;
  Digest binding = {};

  bool operator==(const Header&) const = default;
};

struct Advert {
  uint32_t place = 0;
  PublicKey channel = {};  // Agrees on the keys that seal shares.
  PublicKey mask = {};     // Agrees on the pairwise masks.
  Digest seed = {};        // Commits to the seed of the self mask.

  bool operator==(const Advert&) const = default;
};

struct Shares {
  crypto::Secret<crypto::Share> mask_key;
  crypto::Secret<crypto::Share> seed;
};

struct SealedShares {
  uint32_t from = 0;
  uint32_t to = 0;
  std::array<std::byte, sizeof(Shares)> text = {};
  crypto::Tag tag = {};
};

// Asks for the share of a client's seed if it was summed, and else for that of its mask key.
struct Question {
  uint32_t place = 0;
  uint32_t summed = 0;
};
using Answer = crypto::Secret<crypto::Share>;

static_assert(sizeof(Header) == 48 && sizeof(Advert) == 100 && sizeof(SealedShares) == 104);

// A message is begun with room for its body, and ended once that is written.
std::string BeginMessage(const Header& header, size_t body_size);
std::span<std::byte> BodyOf(std::string& message);
void EndMessage(std::string& message);

template <typename T>
std::string Message(const Header& header, const std::vector<T>& records) {
  std::string message = BeginMessage(header, records.size() * sizeof(T));
  std::ranges::copy(std::as_bytes(std::span(records)), BodyOf(message).begin());
  EndMessage(message);
  return message;
}

// These give BadInput for whatever is wrong with the bytes.
StatusOr<Header> ReadHeader(std::string_view message);
StatusOr<crypto::Bytes> ReadBody(std::string_view message, const Header& expected);

template <typename T>
StatusOr<std::vector<T>> Records(crypto::Bytes body) {
  if (body.size() % sizeof(T) != 0) return BadInput("the message has the wrong length");
  std::vector<T> records(body.size() / sizeof(T));
  std::ranges::copy(body, std::as_writable_bytes(std::span(records)).begin());
  return records;
}

// Where each run starts in a masked vector, and last where the vector ends.
std::vector<size_t> PackedOffsets(std::span<const Run> runs);

// What ties messages and keys to one attempt at one round.
Digest Bind(const Digest& context, const Digest& nonce, uint32_t clients);
Digest Commit(const Header& round, const Key& seed, uint32_t place);
Key ChannelKey(const Header& round, const Key& agreed, uint32_t from, uint32_t to);
// The masks that the client at `place` applies.
kernels::Mask SelfMask(const Header& round, const Key& seed, uint32_t place);
kernels::Mask PairMask(const Header& round, const Key& agreed, uint32_t place, uint32_t peer);

}  // namespace aggrex::secagg
