// The server's side of a round. aggrex._process puts these parts together.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/job_files.h"
#include "core/reconcile.h"
#include "core/round.h"
#include "python/native/model.h"

namespace aggrex::python {

struct BoundPipeline {
  PipelinePtr pipeline;
};

struct SharedExecutor {
  std::shared_ptr<Executor> executor;
};

// The files that a round names, claimed until Close.
struct Files {
  // Raises once they are closed.
  JobFiles& claimed() const;

  Job job;
  std::unique_ptr<JobFiles> held;
};

// Clients that are given together, with one name for each tensor.
struct Cohort {
  OutputPlan Plan(const ValueType& type) const {
    return reconciled ? reconciled->Plan(type) : OutputPlan::Of(type);
  }
  StatusOr<CheckpointPtr> Conform(const ValueType& type, CheckpointPtr model) const {
    return reconciled ? reconciled->Conform(type, std::move(model))
                      : Reconciled().Conform(type, std::move(model));
  }

  std::string state_dict;                        // See ReadOptions.
  CheckpointPtr reference;                       // The base, or else `like`, or null.
  std::shared_ptr<const Reconciled> reconciled;  // Null where no model was a file.
  std::vector<Input> inputs;
  std::vector<bool> in_memory;
  bool has_files = false;  // Among the inputs.
};

// Runs `finish` without the GIL and commits the files. Gives the Output, or None if that went to a
// file, and the RoundResult.
nb::tuple FinishRound(const ValueType& type, const Cohort& cohort, const Files* files,
                      absl::FunctionRef<StatusOr<RoundResult>(Sink&)> finish);

}  // namespace aggrex::python
