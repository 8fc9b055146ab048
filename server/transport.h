// Calls over gRPC, whose headers are slow to compile and stay behind this one.
#pragma once

#include <memory>

#include "server/endpoint.h"
#include "server/link.h"

namespace aggrex::net {

class Service;
struct Settings;

// Serves until it is destroyed.
class Listener {
 public:
  // All three must outlive the result.
  static StatusOr<std::unique_ptr<Listener>> Start(const Endpoint& endpoint, Service& service,
                                                   const Settings& settings);
  virtual ~Listener() = default;
  virtual int port() const = 0;
};

// Each call has a connection of its own. Errors after which it is worth calling again are
// Unavailable.
enum class Method { kPull, kSubmit };
std::unique_ptr<Link> Dial(const Endpoint& endpoint, Method method);
StatusOr<v1::ServerStatus> AskStatus(const Endpoint& endpoint);

}  // namespace aggrex::net
