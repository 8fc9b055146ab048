#include "aggregators/privacy/wire.h"

#include <cstring>

#include "absl/crc/crc32c.h"

namespace aggrex::secagg {
namespace {

constexpr size_t kFraming = sizeof(Header) + sizeof(uint32_t);

uint32_t Checksum(std::string_view message) {
  message.remove_suffix(sizeof(uint32_t));
  return static_cast<uint32_t>(absl::ComputeCrc32c(message));
}

}  // namespace

std::string BeginMessage(const Header& header, size_t body_size) {
  std::string message(kFraming + body_size, '\0');
  std::memcpy(message.data(), &header, sizeof header);
  return message;
}

std::span<std::byte> BodyOf(std::string& message) {
  return std::as_writable_bytes(std::span(message))
      .subspan(sizeof(Header), message.size() - kFraming);
}

void EndMessage(std::string& message) {
  const uint32_t checksum = Checksum(message);
  std::memcpy(&message[message.size() - sizeof checksum], &checksum, sizeof checksum);
}

StatusOr<Header> ReadHeader(std::string_view message) {
  Header header;
  const Header ours;
  if (message.size() < kFraming) return BadInput("the message is cut short");
  std::memcpy(&header, message.data(), sizeof header);
  if (header.tag != ours.tag) return BadInput("this is not a message of a masked sum");
  if (header.version != ours.version) {
    return BadInput("the message has version ", header.version, ", and this aggrex reads version ",
                    ours.version);
  }
  return header;
}

StatusOr<crypto::Bytes> ReadBody(std::string_view message, const Header& expected) {
  AGGREX_ASSIGN(const Header header, ReadHeader(message));
  uint32_t checksum = 0;
  std::memcpy(&checksum, &message[message.size() - sizeof checksum], sizeof checksum);
  if (checksum != Checksum(message)) return BadInput("the message is damaged");
  if (header.binding != expected.binding) return BadInput("the message is from another round");
  if (header.step != expected.step) return BadInput("the message is late, repeated or early");
  if (header != expected) return BadInput("the message is another party's");
  return AsBytes(message).subspan(sizeof header, message.size() - kFraming);
}

std::vector<size_t> PackedOffsets(std::span<const Run> runs) {
  std::vector<size_t> offsets = {0};
  for (const Run& run : runs) {
    offsets.push_back(offsets.back() + kernels::PackedBytes(run.size, run.bits));
  }
  return offsets;
}

Digest Bind(const Digest& context, const Digest& nonce, uint32_t clients) {
  return crypto::Hash({context, nonce, crypto::BytesOf(clients)});
}

Digest Commit(const Header& round, const Key& seed, uint32_t place) {
  return crypto::Derive(seed, round.binding, "commit", place, place).value;
}

Key ChannelKey(const Header& round, const Key& agreed, uint32_t from, uint32_t to) {
  return crypto::Derive(agreed, round.binding, "share", from, to);
}

kernels::Mask SelfMask(const Header& round, const Key& seed, uint32_t place) {
  return {crypto::Derive(seed, round.binding, "self", place, place)};
}

kernels::Mask PairMask(const Header& round, const Key& agreed, uint32_t place, uint32_t peer) {
  const auto [first, second] = std::minmax(place, peer);
  return {crypto::Derive(agreed, round.binding, "pair", first, second), place > peer};
}

}  // namespace aggrex::secagg
