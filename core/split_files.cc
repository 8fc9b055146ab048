#include "core/split_files.h"

#include <filesystem>

#include "core/message.h"
#include "core/text.h"

namespace aggrex {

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

StatusOr<RoundResult> RunMessageRound(Registry& registry, const Job& job,
                                      const std::string& round_path, JobFiles& files) {
  AGGREX_TRY(CheckNotOverwritten({round_path}, {job.output, job.state, job.report}));
  InputFiles& inputs = files.reader().files();
  AGGREX_ASSIGN(const RoundFile file, ReadRoundFile(inputs, round_path));
  AGGREX_ASSIGN(const PipelinePtr pipeline, file.BuildPipeline(registry));
  AGGREX_TRY(CheckOneMessage(*pipeline));

  RoundOptions options{.bad_clients = job.bad_clients, .progress = job.progress};
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, job.executor));
  AGGREX_ASSIGN(const Reference base, OpenReference(files.reader(), job.base));
  options.base = base.model;
  AGGREX_ASSIGN(const State state, files.ReadState(*pipeline));
  AGGREX_ASSIGN(const auto round, file.Resume(pipeline, state, options));
  for (const std::string& path : job.inputs) {
    AGGREX_TRY(round->Add(OpenMessage(file, pipeline, path, inputs.Open(path))));
  }
  AGGREX_ASSIGN(Sink * output,
                files.CreateOutput(base.model ? base.reconciled.Plan(file.type) : file.output));
  return round->Finish(*output);
}

}  // namespace aggrex
