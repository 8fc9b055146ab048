// A server as its clients see it.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "core/round_file.h"
#include "server/transport.h"

namespace aggrex::net {

struct Remote {
  // Sends `first`, as it then is, and goes on with `rest`. Starts over with backoff after an error
  // that is Unavailable.
  Status Call(Method method, const Frame& first, absl::FunctionRef<Status(Link&)> rest) const;

  Endpoint endpoint;
  double patience = 60;  // Seconds without the server, in all, before a call fails.
};

StatusOr<RoundFile> ReceiveRoundFile(Link& link);

}  // namespace aggrex::net
