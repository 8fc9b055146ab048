// Makes models that were saved in different ways comparable: wrapper prefixes, tied weights and
// adapter settings. docs/checkpoints.md has the rules.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/format.h"
#include "core/round.h"

namespace aggrex {

// How the output differs from the type that the pipeline sees.
struct Reconciled {
  // For a tied tensor, by the one name that the models now have for it: its names in the output.
  std::map<std::string, std::vector<std::string>> tied;
  // The base or else a typical client as it was stored, and the prefix that its names lost.
  StoredModelPtr reference;
  std::string reference_prefix;
  StoredModelPtr folder;  // The same among the models that are folders.
  bool folder_is_base = false;
  Metadata metadata;

  // The output for a pipeline of `type`.
  OutputPlan Plan(const ValueType& type) const;
};

// Replaces `base`, which may be null, and the inputs by models that name each tensor alike and hold
// a tied one once. A client that cannot be made to fit becomes an error. Models that are not
// StoredModels stay as they are. The base's names do not change, except that ties are dropped.
StatusOr<Reconciled> Reconcile(CheckpointPtr& base, std::span<Input> inputs);

}  // namespace aggrex
