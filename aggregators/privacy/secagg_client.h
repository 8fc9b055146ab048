// What a client of the masking protocol keeps between exchanges. Saved, it is a message whose body
// is a ClientSecrets and then one Peer for each share number.
#pragma once

#include "aggregators/privacy/graph.h"
#include "aggregators/privacy/wire.h"

namespace aggrex::secagg {

struct ClientSecrets {
  Key channel_key;
  Key mask_key;
  Key seed;
};

// A holder of the client's shares: a neighbour, or the client itself.
struct Peer {
  uint64_t present = 0;
  Key inbound;  // Opens its shares.
  Key agreed;   // Gives the pairwise mask.
  Shares held;  // Of its secrets.
};

}  // namespace aggrex::secagg
