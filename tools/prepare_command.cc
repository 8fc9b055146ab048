// aggrex prepare: announces a round to clients in other processes.
#include <cstdio>
#include <memory>

#include "core/message.h"
#include "core/split_files.h"
#include "core/text.h"
#include "tools/command.h"

namespace aggrex::cli {
namespace {

struct PrepareArguments {
  Job job;
  std::string like;
};

Status Prepare(Registry& registry, const PrepareArguments& arguments) {
  Job job = arguments.job;
  if (job.base.empty() == arguments.like.empty()) {
    return BadUsage("give either --base, the model that clients start from, or --like, a model ",
                    "with the clients' tensors");
  }
  job.inputs = {job.base.empty() ? arguments.like : job.base};
  AGGREX_ASSIGN(Spec spec, LoadSpec(registry, job.spec));
  AGGREX_ASSIGN(const auto files, JobFiles::Claim(registry, job));
  // The state is locked but only read: it changes when the round succeeds.
  AGGREX_ASSIGN(const auto output, NewFile::Create(job.output));
  AGGREX_ASSIGN(const Reference reference, OpenReference(files->reader(), job.inputs[0]));

  AGGREX_ASSIGN(const PipelinePtr pipeline,
                Pipeline::Build(registry, std::move(spec), reference.model->type(),
                                {.buffers = job.buffers}));
  AGGREX_TRY(CheckOneMessage(*pipeline));
  AGGREX_ASSIGN(const State state, files->ReadState(*pipeline));
  RoundOptions options = {.deltas = job.deltas, .seed = job.seed};
  (job.base.empty() ? options.like : options.base) = reference.model;
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, job.executor));
  AGGREX_ASSIGN(RoundFile round, RoundFile::Prepare(pipeline, state, options));
  round.output = reference.reconciled.Plan(round.type);

  AGGREX_TRY(round.Write(*output));
  AGGREX_TRY(files->reader().files().CheckUnchanged());
  AGGREX_TRY(output->Commit());
  std::fputs(
      absl::StrCat("Prepared round ", round.number, ": ", Printable(round.spec), "\n").c_str(),
      stderr);
  return OkStatus();
}

Command DescribePrepare() {
  const auto arguments = std::make_shared<PrepareArguments>();
  Job& job = arguments->job;
  return {
      "prepare",
      "Write the round file from which clients make their messages",
      {
          {"--spec", &job.spec, "The pipeline, or @FILE (default: mean)"},
          {"-o,--output", &job.output, "The round file", true},
          {"--base", &job.base, "The model that the clients start from"},
          {"--like", &arguments->like, "Without a base: a model with the clients' tensors"},
          {"--deltas", &job.deltas, "Clients will give differences already"},
          {"--buffers", &job.buffers, "A glob of more tensors to treat as running statistics"},
          {"--state", &job.state, "Server state: read if present, and left as it is"},
          {"--seed", &job.seed, "Fixes the randomness of codecs (default: fresh)"},
          {"--state-dict", &job.state_dict, "The key under which the file keeps the model"},
          {"--executor", &job.executor, "How the work is run (default: threads)"},
      },
      [arguments](Registry& registry) { return Prepare(registry, *arguments); },
  };
}

const bool kPrepareAdded = AddCommand(DescribePrepare());

}  // namespace
}  // namespace aggrex::cli
