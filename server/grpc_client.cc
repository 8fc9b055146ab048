#include <chrono>

#include "absl/strings/match.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "server/service.grpc.pb.h"
#include "server/transport.h"

namespace aggrex::net {
namespace {

std::shared_ptr<grpc::Channel> Connect(const Endpoint& endpoint) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxFrameBytes);
  const std::pair<const char*, int> numbers[] = {
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},  // Else a new call inherits the last one's backoff.
      {GRPC_ARG_ENABLE_RETRIES, 0},
      {GRPC_ARG_ENABLE_HTTP_PROXY, !endpoint.loopback},
      {GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1},
      {GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0}};
  for (const auto& [name, value] : numbers) arguments.SetInt(name, value);
  const std::optional<Credentials>& tls = endpoint.tls;
  return grpc::CreateCustomChannel(
      endpoint.Target(),
      tls ? grpc::SslCredentials({tls->authority, tls->key, tls->certificate})
          : grpc::InsecureChannelCredentials(),
      arguments);
}

Status Translate(const grpc::Status& status) {
  const std::string& message = status.error_message();
  switch (status.error_code()) {
    case grpc::OK:
      return Failure("the server ended the call early");
    case grpc::CANCELLED:
      return TryAgain("the server ended the call: it is stopping, or found this client too slow");
    case grpc::UNAVAILABLE:
      // gRPC has no code for a failed handshake, which no retry mends.
      if (absl::StrContains(message, "SSL_ERROR_SSL") || absl::StrContains(message, "Peer name")) {
        return Failure("the TLS handshake failed: ", message);
      }
      // A server that turns a client away says nothing. So does one that has just died.
      if (absl::StartsWith(message, "failed to connect") &&
          !absl::StrContains(message, "to remote")) {
        return TryAgain(message,
                        "; if this lasts, the server wants TLS, no TLS, or another certificate");
      }
      return TryAgain(message);
    case grpc::INVALID_ARGUMENT:
      return BadInput(message);
    case grpc::UNIMPLEMENTED:
      return Failure("the server is not one of this version of aggrex");
    default:
      return TryAgain(message);
  }
}

class ClientCall final : public Link {
 public:
  ClientCall(const Endpoint& endpoint, Method method)
      : stub_(Connect(endpoint)),
        stream_(method == Method::kPull ? stub_.Pull(&context_) : stub_.Submit(&context_)) {}
  ~ClientCall() override {
    context_.TryCancel();
    End().IgnoreError();
  }

  Status Send(const Frame& frame) override {
    return end_.ok() && stream_->Write(frame) ? OkStatus() : End();
  }
  Status Receive(Frame& frame) override {
    return end_.ok() && stream_->Read(&frame) ? OkStatus() : End();
  }

 private:
  Status End() {
    if (!end_.ok()) return end_;
    for (Frame unread; stream_->Read(&unread);) continue;
    return end_ = Translate(stream_->Finish());
  }

  v1::Aggregation::Stub stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Frame, Frame>> stream_;
  Status end_;
};

}  // namespace

std::unique_ptr<Link> Dial(const Endpoint& endpoint, Method method) {
  return std::make_unique<ClientCall>(endpoint, method);
}

StatusOr<v1::ServerStatus> AskStatus(const Endpoint& endpoint) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  v1::ServerStatus answer;
  const grpc::Status status =
      v1::Aggregation::Stub(Connect(endpoint)).GetStatus(&context, {}, &answer);
  if (!status.ok()) return Translate(status);
  return answer;
}

}  // namespace aggrex::net
