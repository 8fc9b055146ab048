// Whole models on their way between server and clients.
#pragma once

#include "core/format.h"
#include "server/link.h"

namespace aggrex::net {

// More than any honest message about a model of this type takes.
int64_t MostBytesFor(const ValueType& type);

Status CopyModel(const Checkpoint& model, Sink& output);

// One piece for each of the type's slices (core/fingerprint.h), in order.
Status SendModel(Link& link, const Checkpoint& model);
Status ReceiveModel(Link& link, const ValueType& type, Sink& output);

// `model` less `base`, whose tensors it has in any precision. Floats are float32 or wider, and an
// infinity that both hold gives zero. Reading fails where an integer difference does not fit.
StatusOr<CheckpointPtr> Difference(CheckpointPtr model, CheckpointPtr base);

// Drops what it is given.
class Discard final : public Sink, public ByteSink {
 public:
  Status Write(std::span<const Segment>, const std::byte*) override { return OkStatus(); }
  Status Write(int64_t, std::span<const std::byte>) override { return OkStatus(); }
};

}  // namespace aggrex::net
