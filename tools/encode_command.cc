// aggrex encode: a client's part of a split round.
#include <cstdio>
#include <memory>

#include "absl/strings/numbers.h"
#include "core/client_state.h"
#include "core/message.h"
#include "core/split_files.h"
#include "core/text.h"
#include "tools/command.h"
#include "tools/progress.h"

namespace aggrex::cli {
namespace {

struct EncodeArguments {
  std::string input;
  std::string output;
  std::string round;
  std::string client;
  std::string weight;
  std::string base;
  std::string client_state;
  std::string state_dict;
  std::string executor{kDefaultExecutor};
};

StatusOr<CheckpointPtr> OpenModel(ModelReader& reader, const std::string& path,
                                  const RoundFile& round, const Reference& base) {
  AGGREX_ASSIGN(CheckpointPtr model, reader.Open(path));
  AGGREX_ASSIGN(model, base.reconciled.Conform(round.type, std::move(model)));
  AGGREX_TRY(round.CheckModel(*model));
  return model;
}

StatusOr<int64_t> WriteFiles(const EncodeArguments& arguments, const RoundFile& round,
                             const RoundSetup& setup, Input input, InputFiles& inputs) {
  const Pipeline& pipeline = *setup.pipeline;
  Transaction files;
  ByteSink* state = nullptr;
  if (const StageInfo* keeper = pipeline.Any(&Traits::keeps_client_state)) {
    if (arguments.client_state.empty()) {
      return BadUsage(keeper->stage.label,
                      " keeps state at each client, so it needs --client-state FILE");
    }
    AGGREX_ASSIGN(state, files.Add(arguments.client_state));
    AGGREX_ASSIGN(const ByteSourcePtr stored, OpenIfPresent(inputs, arguments.client_state));
    const auto kept = ReadClientState(round, pipeline, input.id, stored);
    AGGREX_TRY(At(kept.status(), "the client state ", Quote(arguments.client_state)));
    input.state = *kept;
  }
  AGGREX_ASSIGN(ByteSink * output, files.Add(arguments.output));
  const StatusOr<SentMessage> sent = WriteMessage(round, setup, input, *output);
  AGGREX_TRY(inputs.CheckUnchanged());
  AGGREX_TRY(IsBadInput(sent.status()) ? At(sent.status(), Quote(arguments.input)) : sent.status());
  if (state != nullptr) {
    AGGREX_TRY(
        WriteClientState(round, pipeline, input.id, *input.state, *sent->next_state, *state));
  }
  AGGREX_TRY(files.Commit());
  return sent->bytes;
}

StatusOr<int64_t> Encode(Registry& registry, const EncodeArguments& arguments) {
  Input input = {arguments.client, nullptr};
  if (!arguments.weight.empty() && !absl::SimpleAtod(arguments.weight, &input.weight.emplace())) {
    return BadUsage("--weight is a number, not ", Quote(arguments.weight));
  }
  AGGREX_TRY(CheckNotOverwritten({arguments.input, arguments.round, arguments.base},
                                 {arguments.output, arguments.client_state}));
  ModelReader reader(registry, {arguments.state_dict});
  AGGREX_ASSIGN(const RoundFile round, ReadRoundFile(reader.files(), arguments.round));
  AGGREX_ASSIGN(const Reference base, OpenReference(reader, arguments.base));
  input.model = OpenModel(reader, arguments.input, round, base);
  AGGREX_TRY(At(input.model.status(), Quote(arguments.input)));
  AGGREX_ASSIGN(const PipelinePtr pipeline, round.BuildPipeline(registry));

  Progress progress;
  RoundOptions options = {.base = base.model, .progress = progress.Callback()};
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, arguments.executor));
  AGGREX_ASSIGN(const auto setup, round.Join(pipeline, options));
  return WriteFiles(arguments, round, *setup, std::move(input), reader.files());
}

Command DescribeEncode() {
  const auto arguments = std::make_shared<EncodeArguments>();
  return {
      "encode",
      "Turn one client's model into its message for a round",
      {
          {"INPUT", &arguments->input, "The client's model, or its difference in a round of deltas",
           true},
          {"-o,--output", &arguments->output, "The message", true},
          {"--round", &arguments->round, "The round file from `aggrex prepare`", true},
          {"--client", &arguments->client, "This client's id, which no other in the round has",
           true},
          {"--weight", &arguments->weight,
           "Its weight (default: the model's num_examples metadata)"},
          {"--base", &arguments->base, "The model that the round was prepared with"},
          {"--client-state", &arguments->client_state,
           "What the client keeps between rounds: read if present, and replaced"},
          {"--state-dict", &arguments->state_dict, "The key under which the files keep the model"},
          {"--executor", &arguments->executor, "How the work is run (default: threads)"},
      },
      [arguments](Registry& registry) {
        AGGREX_ASSIGN(const int64_t bytes, Encode(registry, *arguments));
        std::fputs(
            absl::StrCat("Encoded client ", Quote(arguments->client), " in ", bytes, " bytes\n")
                .c_str(),
            stderr);
        return OkStatus();
      },
  };
}

const bool kEncodeAdded = AddCommand(DescribeEncode());

}  // namespace
}  // namespace aggrex::cli
