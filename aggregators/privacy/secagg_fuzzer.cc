// Feeds one altered message to a client or a server that is at the step which awaits it.
//
// The first byte picks the step and the reader, and the rest is XORed over the true message or
// replaces its body. The checksum is mended, so that the bytes get past it.
#include "aggregators/privacy/test_session.h"

namespace aggrex::secagg {
namespace {

std::string Altered(std::string message, uint8_t how, crypto::Bytes bytes) {
  if (how & 16) return std::string(AsText(bytes));
  if (how & 32) {
    message = BeginMessage(*ReadHeader(message), bytes.size());
    std::ranges::copy(bytes, BodyOf(message).begin());
  } else {
    const size_t start = how & 64 ? sizeof(Header) : 0;
    for (size_t i = 0; i < bytes.size() && start + i < message.size(); ++i) {
      message[start + i] ^= static_cast<char>(bytes[i]);
    }
  }
  EndMessage(message);
  return message;
}

void Fuzz(uint8_t how, crypto::Bytes bytes) {
  Session session(3, {.min_clients = 2, .threshold = 2});
  if (!session.RunTo(Step(how & 3)).ok()) std::abort();
  std::string request = session.server->Request(0);
  const int reader = how >> 2 & 3;
  if (reader == 0) request = Altered(request, how, bytes);
  if (reader == 1 && (how & 3) != 0) {
    auto restored = session.protocol.Join("round", Altered(session.clients[0]->Save(), how, bytes));
    if (!restored.ok()) return;
    session.clients[0] = *std::move(restored);
  }
  if (const StatusOr<std::string> reply = session.Respond(0, request); reply.ok()) {
    session.server->Receive(0, reader >= 2 ? Altered(*reply, how, bytes) : *reply).IgnoreError();
  }
  // Whatever was let in must not upset the later steps.
  for (Status status; status.ok() && !session.server->done();) status = session.Exchange();
  std::vector<uint64_t> sum(session.runs[0].size);
  if (session.server->done()) session.server->ReadSum(0, sum);
}

}  // namespace
}  // namespace aggrex::secagg

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) aggrex::secagg::Fuzz(data[0], std::as_bytes(std::span(data + 1, size - 1)));
  return 0;
}
