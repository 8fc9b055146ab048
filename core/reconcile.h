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
  // The output for a pipeline of `type`.
  OutputPlan Plan(const ValueType& type) const;

  // Under differential privacy: the output then takes no text, order or file from a client.
  void ForgetClients();

  // For a client that comes when the pipeline's `type` is already fixed: gives a StoredModel the
  // type's prefix, and drops the names that the type lacks where they are tied to one that it has.
  StatusOr<CheckpointPtr> Conform(const ValueType& type, CheckpointPtr model) const;

  // For a tied tensor, by the one name that the models now have for it: its names in the output.
  std::map<std::string, std::vector<std::string>> tied;
  Metadata metadata;

  // The base, if there is one, and then the clients by id. The first that fits the type gives the
  // output its order, and the first such folder its layout.
  struct Example {
    StoredModelPtr stored;  // With every name of its tied tensors.
    ValueType type;         // With one.
  };
  std::vector<Example> examples;
  bool has_base = false;
};

// Replaces `base`, which may be null, and the inputs by models that name each tensor alike and hold
// a tied one once. A client that cannot be made to fit becomes an error. Models that are not
// StoredModels stay as they are. The base's names do not change, except that ties are dropped.
// With a `team`, the inputs are those of ShareDescriptions, and all members get the same result.
StatusOr<Reconciled> Reconcile(CheckpointPtr& base, std::span<Input> inputs, Team* team = nullptr);

}  // namespace aggrex
