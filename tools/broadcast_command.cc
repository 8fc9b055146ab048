// aggrex broadcast and aggrex receive: a model from the server to its clients.
#include <cstdio>
#include <filesystem>
#include <memory>

#include "absl/strings/str_format.h"
#include "core/broadcast.h"
#include "core/split_files.h"
#include "core/text.h"
#include "tools/command.h"

namespace aggrex::cli {
namespace {

struct BroadcastArguments {
  std::string input;
  std::string output;
  std::string spec;
  std::string state;
  std::string base;
  std::string state_dict;
  std::string executor{kDefaultExecutor};
  BroadcastOptions options;
};

void Summarize(const BroadcastResult& result) {
  std::string text = absl::StrCat("Broadcast ", result.number, " takes ", result.bytes, " bytes\n");
  for (const auto& [label, measured] : result.findings.measurements) {
    for (const auto& [name, value] : measured) {
      const double* number = std::get_if<double>(&value);
      if (number != nullptr) absl::StrAppendFormat(&text, "  %s: %s = %g\n", label, name, *number);
    }
  }
  std::fputs(text.c_str(), stderr);
}

Status Send(Registry& registry, const BroadcastArguments& arguments) {
  BroadcastOptions options = arguments.options;
  if (arguments.spec.empty() && !options.full) return BadUsage("--spec or --full is required");
  AGGREX_TRY(CheckNotOverwritten({arguments.input}, {arguments.output, arguments.state}));
  ModelReader reader(registry, {arguments.state_dict});
  Transaction files;
  ByteSink* state = nullptr;
  options.stateful = !arguments.state.empty();
  if (options.stateful) {
    AGGREX_ASSIGN(state, files.Add(arguments.state));
    AGGREX_ASSIGN(const ByteSourcePtr stored, OpenIfPresent(reader.files(), arguments.state));
    if (stored) {
      StatusOr<State> read = State::Read(stored);
      AGGREX_TRY(At(read.status(), "the state ", Quote(arguments.state)));
      options.state = *std::move(read);
    }
  }
  AGGREX_ASSIGN(ByteSink * output, files.Add(arguments.output));
  AGGREX_ASSIGN(const Reference input, OpenReference(reader, arguments.input));
  if (input.model) options.output = input.reconciled.Plan(input.model->type());
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry, arguments.executor));

  AGGREX_ASSIGN(const BroadcastResult result,
                Broadcast(registry, arguments.spec, input.model, options, *output));
  if (state != nullptr) AGGREX_TRY(result.state->Write(*state));
  AGGREX_TRY(reader.files().CheckUnchanged());
  AGGREX_TRY(files.Commit());
  Summarize(result);
  return OkStatus();
}

Status Receive(Registry& registry, const BroadcastArguments& arguments) {
  AGGREX_TRY(CheckNotOverwritten({arguments.input}, {arguments.output}));
  ModelReader reader(registry);
  const StatusOr<ByteSourcePtr> message = reader.files().Open(arguments.input);
  const StatusOr<Reception> reception = message.ok() ? Reception::Open(*message) : message.status();
  AGGREX_TRY(At(reception.status(), Quote(arguments.input)));

  Transaction files;
  std::error_code unknown;
  const bool in_place =
      arguments.base.empty() && std::filesystem::exists(arguments.output, unknown);
  const std::string& path = in_place ? arguments.output : arguments.base;
  CheckpointPtr held;
  if (reception->needs_held_model() && !path.empty()) {
    AGGREX_TRY(At(RecoverFile(path).status(), Quote(path)));
    const StatusOr<StoredModelPtr> model = reader.Open(path);
    AGGREX_TRY(At(model.status(), Quote(path)));
    held = *model;
  }
  AGGREX_ASSIGN(const auto output,
                ModelWriter::Create(registry, arguments.output, reception->output(), files));
  AGGREX_ASSIGN(const auto executor, MakeExecutor(registry, arguments.executor));
  AGGREX_TRY(At(reception->Decode(registry, held, executor, *output), Quote(arguments.input)));
  AGGREX_TRY(output->Finish());
  AGGREX_TRY(reader.files().CheckUnchanged());
  return files.Commit();
}

Command DescribeBroadcast() {
  const auto arguments = std::make_shared<BroadcastArguments>();
  BroadcastOptions& options = arguments->options;
  return {
      "broadcast",
      "Compress a model into one message for all clients",
      {
          {"INPUT", &arguments->input,
           "The model; with --full and --state, by default what receivers hold"},
          {"-o,--output", &arguments->output, "The message", true},
          {"--spec", &arguments->spec, "The codecs, without a reducer, or @FILE"},
          {"--state", &arguments->state,
           "Tracks what receivers hold, so that only the difference is sent: read if present, and "
           "replaced"},
          {"--full", &options.full, "Send the model exactly, for receivers that are new or behind"},
          {"--buffers", &options.buffers, "A glob of more tensors to treat as running statistics"},
          {"--seed", &options.seed, "Fixes the randomness of codecs (default: fresh)"},
          {"--state-dict", &arguments->state_dict, "The key under which the file keeps the model"},
          {"--executor", &arguments->executor, "How the work is run (default: threads)"},
      },
      [arguments](Registry& registry) { return Send(registry, *arguments); },
  };
}

Command DescribeReceive() {
  const auto arguments = std::make_shared<BroadcastArguments>();
  return {
      "receive",
      "Decode a broadcast into a model",
      {
          {"MESSAGE", &arguments->input, "The message from `aggrex broadcast`", true},
          {"-o,--output", &arguments->output, "The model; its format follows its name", true},
          {"--base", &arguments->base,
           "For a stateful broadcast, the result of the one before (default: the output, in "
           "place)"},
          {"--executor", &arguments->executor, "How the work is run (default: threads)"},
      },
      [arguments](Registry& registry) { return Receive(registry, *arguments); },
  };
}

const bool kBroadcastAdded = AddCommand(DescribeBroadcast()) && AddCommand(DescribeReceive());

}  // namespace
}  // namespace aggrex::cli
