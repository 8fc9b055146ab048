// Finds the model among whatever a training script saved.
#pragma once

#include <string>
#include <vector>

#include "plugins/formats/pytorch/pickle.h"

namespace aggrex::pytorch {

struct NamedTensor {
  std::string name;
  const Object* object;
};

// The tensors under `key`: keys joined by dots, "." for the whole file, or empty to look for the
// model. Nested dicts and lists give dotted names, and plain values such as an epoch are left out.
StatusOr<std::vector<NamedTensor>> FindStateDict(const Object& root, const std::string& key);

}  // namespace aggrex::pytorch
