// Refuses pipelines whose stages would void each other's guarantees.
#pragma once

#include "core/pipeline.h"

namespace aggrex {

// BadUsage that names both stages, the reason, and what to write instead.
Status CheckComposition(const Pipeline& pipeline);

}  // namespace aggrex
