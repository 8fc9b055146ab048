// Turns neighbouring codecs into one process.
#pragma once

#include <vector>

#include "core/builder.h"
#include "core/codec.h"

namespace aggrex {

struct ChainLink {
  Stage stage;
  CodecPtr codec;
};

// `builder` is that of the last link. BadUsage if the codecs cannot follow each other.
StatusOr<ProcessPtr> MakeCodecChain(std::vector<ChainLink> links, Builder& builder);

}  // namespace aggrex
