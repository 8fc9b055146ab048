// Where a server is, and how the connection to it is protected.
#pragma once

#include <optional>
#include <string>

#include "server/certificates.h"

namespace aggrex::net {

struct Endpoint {
  // `address` is HOST:PORT. BadUsage unless there is either a `tls` folder, or `insecure` and a
  // loopback host.
  static StatusOr<Endpoint> Parse(const std::string& address, const std::string& tls,
                                  bool insecure);

  // As a gRPC target, whose scheme keeps a host from being read as one.
  std::string Target() const { return absl::StrCat("dns:///", host, ":", port); }

  std::string host;  // IPv6 in brackets.
  int port = 0;
  bool loopback = false;
  std::optional<Credentials> tls;
};

}  // namespace aggrex::net
