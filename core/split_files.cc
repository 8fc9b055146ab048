#include "core/split_files.h"

#include <filesystem>

#include "core/message.h"
#include "core/partial.h"
#include "core/team.h"
#include "core/text.h"

namespace aggrex {
namespace {

Status AddInputs(const RoundFile& file, std::span<const std::string> paths, InputFiles& files,
                 Round& round) {
  const RoundSetup& setup = round.setup();
  if (setup.options.team != nullptr && !setup.pipeline->Any(&Traits::cohort))
    paths = setup.options.team->Share(paths.size()).of(paths);
  std::vector<NamedBytes> inputs;
  for (const std::string& path : paths) inputs.push_back({path, files.Open(path)});
  return AddMessagesAndPartials(file, inputs, round);
}

}  // namespace

Status CheckNotOverwritten(const std::vector<std::string>& inputs,
                           const std::vector<std::string>& outputs) {
  for (const std::string& output : outputs) {
    for (const std::string& input : inputs) {
      if (std::error_code absent; std::filesystem::equivalent(input, output, absent)) {
        return BadUsage(Quote(output), " is one of the inputs, and would be overwritten");
      }
    }
  }
  return OkStatus();
}

StatusOr<ByteSourcePtr> OpenIfPresent(InputFiles& files, const std::string& path) {
  if (std::error_code error; !std::filesystem::exists(path, error) && !error) return nullptr;
  StatusOr<ByteSourcePtr> bytes = files.Open(path);
  AGGREX_TRY(At(bytes.status(), Quote(path)));
  return bytes;
}

StatusOr<Reference> OpenReference(ModelReader& reader, const std::string& path) {
  Reference reference;
  if (!path.empty()) {
    AGGREX_TRY(At(RecoverFile(path).status(), Quote(path)));
    const StatusOr<StoredModelPtr> model = reader.Open(path);
    AGGREX_TRY(At(model.status(), Quote(path)));
    reference.model = *model;
    AGGREX_ASSIGN(reference.reconciled, Reconcile(reference.model, {}));
  }
  return reference;
}

StatusOr<RoundFile> ReadRoundFile(InputFiles& files, const std::string& path) {
  const StatusOr<ByteSourcePtr> bytes = files.Open(path);
  StatusOr<RoundFile> round = bytes.ok() ? RoundFile::Read(*bytes) : bytes.status();
  AGGREX_TRY(At(round.status(), "the round ", Quote(path)));
  return round;
}

StatusOr<RoundResult> RunMessageRound(Registry& registry, const Job& job, RoundOptions options,
                                      JobFiles& files) {
  AGGREX_TRY(CheckNotOverwritten({job.round}, {job.output, job.state, job.report}));
  InputFiles& inputs = files.reader().files();
  AGGREX_ASSIGN(const RoundFile file, ReadRoundFile(inputs, job.round));
  if (options.team) AGGREX_TRY(options.team->CheckSame(absl::StrCat(file.id), "the round file"));
  AGGREX_ASSIGN(const PipelinePtr pipeline, file.BuildPipeline(registry));
  AGGREX_TRY(CheckOneMessage(*pipeline));

  if (job.to_partial) {
    AGGREX_ASSIGN(const auto round, StartPartial(file, pipeline, options));
    AGGREX_TRY(AddInputs(file, job.inputs, inputs, *round));
    return WritePartial(file, *round, [&] { return files.CreatePlainOutput(); });
  }
  AGGREX_ASSIGN(const Reference base, OpenReference(files.reader(), job.base));
  options.base = base.model;
  AGGREX_ASSIGN(const State state, files.ReadState(*pipeline));
  AGGREX_ASSIGN(const auto round, file.Resume(pipeline, state, options));
  AGGREX_TRY(AddInputs(file, job.inputs, inputs, *round));
  AGGREX_ASSIGN(Sink * output,
                files.CreateOutput(base.model ? base.reconciled.Plan(file.type) : file.output));
  return round->Finish(*output);
}

}  // namespace aggrex
