// The life of a server process.
#pragma once

#include "core/registry.h"
#include "server/endpoint.h"
#include "server/settings.h"

namespace aggrex::net {

// Returns after the last round, on SIGTERM or SIGINT, or when a round fails. Call it before any
// thread is started.
Status Serve(Registry& registry, const Endpoint& endpoint, const Settings& settings);

}  // namespace aggrex::net
