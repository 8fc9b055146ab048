#include "server/endpoint.h"

#include <arpa/inet.h>

#include "absl/strings/numbers.h"
#include "core/text.h"

namespace aggrex::net {
namespace {

bool IsLoopback(const std::string& host) {
  in_addr four{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == 127;
  return host == "localhost" || host == "[::1]";
}

}  // namespace

StatusOr<Endpoint> Endpoint::Parse(const std::string& address, const std::string& tls,
                                   bool insecure) {
  const size_t colon = address.rfind(':');
  Endpoint endpoint{address.substr(0, colon)};
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &endpoint.port) || endpoint.port < 0 ||
      endpoint.port > 65535) {
    return BadUsage("an address is HOST:PORT, not ", Quote(address));
  }
  endpoint.loopback = IsLoopback(endpoint.host);
  if (insecure != tls.empty()) {
    return BadUsage("give either --tls FOLDER, which `aggrex certify` makes, or on loopback ",
                    "--insecure");
  }
  if (!insecure) {
    AGGREX_ASSIGN(endpoint.tls, Credentials::Read(tls));
    return endpoint;
  }
  if (!endpoint.loopback) {
    return BadUsage("--insecure works on loopback only (127.0.0.1, [::1] or localhost), not on ",
                    Quote(endpoint.host));
  }
  if (endpoint.host == "localhost") endpoint.host = "127.0.0.1";  // Whatever a resolver would say.
  return endpoint;
}

}  // namespace aggrex::net
