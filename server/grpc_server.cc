// Every call has a thread, which blocks on its client. A watchdog ends the calls that block too
// long.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <thread>

#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/log.h"
#include "server/service.grpc.pb.h"
#include "server/service.h"
#include "server/transport.h"

namespace aggrex::net {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Stream = grpc::ServerReaderWriter<Frame, Frame>;

constexpr int kCallsBesidesClients = 1024;
constexpr int kCallsPerClient = 8;
constexpr int kIdleMilliseconds = 60'000;

class ServerCall final : public Call {
 public:
  ServerCall(grpc::ServerContext& context, Stream& stream, const Settings& settings, bool tls)
      : context_(context), stream_(stream), settings_(settings) {
    if (!tls) return;
    const auto authenticated = context.auth_context();
    const auto names = authenticated->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
    identity_ = names.empty() ? "" : std::string(names[0].data(), names[0].size());
  }

  const std::optional<std::string>& identity() const override { return identity_; }
  bool gone() const override { return context_.IsCancelled(); }
  Status Send(const Frame& frame) override {
    return Timed(frame, [&] { return stream_.Write(frame); });
  }
  Status Receive(Frame& frame) override {
    return Timed(frame, [&] { return stream_.Read(&frame); });
  }

  // From the watchdog.
  void EndIfOverdue() {
    if (Clock::now() < deadline_.load() || std::exchange(ended_, true)) return;
    Log("Dropped a slow client ", Quote(identity_.value_or(context_.peer())));
    context_.TryCancel();
  }

 private:
  // Only time spent waiting for the client counts against it.
  Status Timed(const Frame& frame, absl::FunctionRef<bool()> move) {
    const Clock::time_point start = Clock::now();
    const Seconds left(std::min(settings_.stall - stalled_, settings_.max_time - waited_));
    deadline_ = start + std::chrono::duration_cast<Clock::duration>(left);
    const bool moved = move();
    deadline_ = Clock::time_point::max();
    const double took = Seconds(Clock::now() - start).count();
    waited_ += took;
    stalled_ += took;
    bytes_ += frame.piece().data().size();
    if (bytes_ >= kPieceBytes) {
      bytes_ = 0;
      stalled_ = 0;
    }
    return moved ? OkStatus() : absl::CancelledError("the client has left");
  }

  grpc::ServerContext& context_;
  Stream& stream_;
  const Settings& settings_;
  std::optional<std::string> identity_;
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();
  bool ended_ = false;
  double waited_ = 0;
  // Since a piece's worth of bytes last moved.
  double stalled_ = 0;
  size_t bytes_ = 0;
};

class GrpcListener final : public Listener, v1::Aggregation::Service {
 public:
  GrpcListener(const Endpoint& endpoint, net::Service& service, const Settings& settings)
      : endpoint_(endpoint), service_(service), settings_(settings) {}

  ~GrpcListener() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    // Long enough for receipts that are on their way.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  }

  Status Listen() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ResourceQuota quota;
    quota.SetMaxThreads(kCallsBesidesClients + settings_.clients);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(absl::StrCat(endpoint_.host, ":", endpoint_.port), MakeCredentials(),
                             &port_);
    builder.RegisterService(this).SetResourceQuota(quota).SetMaxReceiveMessageSize(kMaxFrameBytes);
    const std::pair<const char*, int> arguments[] = {
        {GRPC_ARG_ALLOW_REUSEPORT, 0},  // A second server would get half of the calls.
        {GRPC_ARG_HTTP2_BDP_PROBE, 0},
        {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes},
        {GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsPerClient},
        {GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMilliseconds},
        {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kIdleMilliseconds},
        {GRPC_ARG_KEEPALIVE_TIME_MS, 3 * kPingMilliseconds},
        {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
        {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kPingMilliseconds / 2}};
    for (const auto& [name, value] : arguments) builder.AddChannelArgument(name, value);
    server_ = builder.BuildAndStart();
    if (!server_) {
      return Failure("cannot listen on ", endpoint_.host, ":", endpoint_.port,
                     ": the port may be in use, or the address not this machine's");
    }
    watchdog_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
    return OkStatus();
  }

  int port() const override { return port_; }

 private:
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials() const {
    if (!endpoint_.tls) return grpc::InsecureServerCredentials();
    grpc::SslServerCredentialsOptions options(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    options.pem_root_certs = endpoint_.tls->authority;
    options.pem_key_cert_pairs = {{endpoint_.tls->key, endpoint_.tls->certificate}};
    return grpc::SslServerCredentials(options);
  }

  void Watch(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      const std::lock_guard lock(mutex_);
      for (ServerCall* call : calls_) call->EndIfOverdue();
    }
  }

  grpc::Status Handle(grpc::ServerContext& context, Stream& stream,
                      Status (net::Service::*method)(Call&)) {
    ServerCall call(context, stream, settings_, endpoint_.tls.has_value());
    std::unique_lock lock(mutex_);
    const auto same = [&](const ServerCall* other) { return other->identity() == call.identity(); };
    if (call.identity() && std::ranges::count_if(calls_, same) >= kCallsPerClient) {
      return {grpc::RESOURCE_EXHAUSTED, "this client has too many calls under way"};
    }
    const auto place = calls_.insert(calls_.end(), &call);
    lock.unlock();
    const Status status = (service_.*method)(call);
    lock.lock();
    calls_.erase(place);
    return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                         v1::ServerStatus* status) override {
    *status = service_.Describe();
    return grpc::Status::OK;
  }
  grpc::Status Pull(grpc::ServerContext* context, Stream* stream) override {
    return Handle(*context, *stream, &net::Service::Pull);
  }
  grpc::Status Submit(grpc::ServerContext* context, Stream* stream) override {
    return Handle(*context, *stream, &net::Service::Submit);
  }

  const Endpoint& endpoint_;
  net::Service& service_;
  const Settings& settings_;
  int port_ = 0;
  std::mutex mutex_;
  std::list<ServerCall*> calls_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread watchdog_;
};

}  // namespace

StatusOr<std::unique_ptr<Listener>> Listener::Start(const Endpoint& endpoint, Service& service,
                                                    const Settings& settings) {
  auto listener = std::make_unique<GrpcListener>(endpoint, service, settings);
  AGGREX_TRY(listener->Listen());
  return listener;
}

}  // namespace aggrex::net
