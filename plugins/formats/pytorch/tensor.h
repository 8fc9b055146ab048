// How torch.save pickles a tensor: as a call that rebuilds it from a storage, which is a member of
// the archive.
#pragma once

#include <string>
#include <string_view>

#include "core/format.h"
#include "plugins/formats/pytorch/pickle.h"
#include "plugins/storage/strided.h"

namespace aggrex::pytorch {

// True for every kind of tensor, also those that ReadTensor refuses.
bool IsTensor(const Object& object);

struct PickledTensor {
  std::string_view storage;  // Its key.
  storage::Strided view;
};
StatusOr<PickledTensor> ReadTensor(const Object& object);

// The pickle of a state dict, in which each tensor's storage has its number in plan.type as key.
std::string PickleStateDict(const OutputPlan& plan);

}  // namespace aggrex::pytorch
