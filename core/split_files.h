// Split rounds and broadcasts on files. Errors name the path.
#pragma once

#include <string>
#include <vector>

#include "core/job_files.h"
#include "core/reconcile.h"
#include "core/round_file.h"

namespace aggrex {

// BadUsage if one of `outputs` is one of `inputs`. Empty paths are passed over.
Status CheckNotOverwritten(const std::vector<std::string>& inputs,
                           const std::vector<std::string>& outputs);

// Null if there is no such file.
StatusOr<ByteSourcePtr> OpenIfPresent(InputFiles& files, const std::string& path);

// A model that others are measured against, with each tied tensor under one name.
struct Reference {
  CheckpointPtr model;  // Null for an empty path.
  Reconciled reconciled;
};
StatusOr<Reference> OpenReference(ModelReader& reader, const std::string& path);

StatusOr<RoundFile> ReadRoundFile(InputFiles& files, const std::string& path);

// Aggregates the messages and partials in job.inputs into the output of `files`, which the caller
// commits. job.round and the messages fix the job's spec, ids, weights, deltas, buffers and seed.
StatusOr<RoundResult> RunMessageRound(Registry& registry, const Job& job, RoundOptions options,
                                      JobFiles& files);

}  // namespace aggrex
