// The one read pass that stages which need a client's norm share.
#pragma once

#include <span>

#include "core/executor.h"

namespace aggrex {

enum class NonFinite { kReject, kInfiniteNorm };

// Sets Client::norms, over the float blocks among `blocks`, for each client that has none yet.
Status MeasureNorms(Executor& executor, std::span<const Block> blocks, std::span<Client> clients,
                    NonFinite non_finite);

}  // namespace aggrex
