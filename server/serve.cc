#include "server/serve.h"

#include <pthread.h>

#include <csignal>
#include <thread>

#include "server/log.h"
#include "server/service.h"
#include "server/transport.h"

namespace aggrex::net {

Status Serve(Registry& registry, const Endpoint& endpoint, const Settings& settings) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Nobody may be reading the log.

  Coordinator coordinator(registry, settings);
  AGGREX_TRY(coordinator.Open());
  Service service(coordinator, settings);
  AGGREX_ASSIGN(auto listener, Listener::Start(endpoint, service, settings));
  Log("Listening on ", endpoint.host, ":", listener->port(),
      endpoint.tls ? " with mutual TLS" : " without TLS");
  const std::jthread stopper([&](const std::stop_token& done) {
    const timespec pause{.tv_nsec = 50'000'000};
    while (!done.stop_requested()) {
      if (sigtimedwait(&signals, nullptr, &pause) > 0) coordinator.Stop();
    }
  });

  AGGREX_TRY(coordinator.Run());
  // Clients may want the last model, or a receipt that they missed.
  bool stopped = coordinator.StopsWithin(settings.linger);
  while (!stopped && service.Describe().downloads() > 0) stopped = coordinator.StopsWithin(0.1);
  coordinator.Stop();
  listener.reset();
  Log("Stopped");
  return OkStatus();
}

}  // namespace aggrex::net
