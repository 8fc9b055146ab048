// One call between a client and the server, as frames. Only grpc_*.cc know what carries them.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "core/bytes.h"
#include "server/service.pb.h"

namespace aggrex::net {

using v1::Frame;

inline constexpr size_t kPieceBytes = 256 << 10;
inline constexpr int kMaxFrameBytes = (1 << 20) + 1024;
// How much of a call may be in flight. Fixed, so that memory is bounded for each transfer.
inline constexpr int kWindowBytes = 2 << 20;
inline constexpr int kPingMilliseconds = 20'000;

// Nothing is wrong with what the client has: it should call again.
template <typename... Parts>
Status TryAgain(const Parts&... parts) {
  return absl::UnavailableError(absl::StrCat(parts...));
}

// After an error, the call is over.
class Link {
 public:
  virtual ~Link() = default;
  virtual Status Send(const Frame& frame) = 0;
  virtual Status Receive(Frame& frame) = 0;

  // BadInput if the next frame is of another kind.
  StatusOr<Frame> Expect(Frame::ContentCase kind);
};

// The server's end.
class Call : public Link {
 public:
  // The common name in the client's certificate; empty without TLS.
  virtual const std::optional<std::string>& identity() const = 0;
  virtual bool gone() const = 0;
};

// Sends what is written to it as pieces.
class PieceSink final : public ByteSink {
 public:
  explicit PieceSink(Link& link) : link_(link) {}
  Status Write(int64_t offset, std::span<const std::byte> data) override;
  Status Finish();

 private:
  Link& link_;
  std::mutex mutex_;
  Frame pending_;
};
Status SendBytes(Link& link, std::string_view bytes);

// BadInput as soon as the pieces pass `limit` bytes.
Status ReceivePieces(Link& link, int64_t limit, ByteSink& sink);
StatusOr<std::string> ReceiveBytes(Link& link, int64_t limit);

}  // namespace aggrex::net
