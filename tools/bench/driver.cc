// Times rounds on clients that are in memory, through the C++ API.
//
//   driver [--benchmark_...] MODE SPEC BASE CLIENT...
//
// MODE is "all" (clients at once), "each" (one at a time) or "read" (only read them, for scale).
// BASE is a file, or "-" if the clients are differences.
#include <cstdio>
#include <string>
#include <vector>

#include "benchmark/benchmark.h"
#include "core/executor.h"
#include "core/format.h"
#include "core/round.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

struct Setting {
  PipelinePtr pipeline;
  RoundOptions options;
  std::vector<Input> inputs;
};

StatusOr<CheckpointPtr> Load(ModelReader& reader, const std::string& path) {
  AGGREX_ASSIGN(const auto stored, reader.Open(path));
  return MemoryModel::CopyOf(*stored);
}

StatusOr<Setting> Prepare(Registry& registry, std::span<char*> arguments) {
  ModelReader reader(registry);
  Setting setting{.options = {.deltas = arguments[1] == std::string("-"), .seed = 1}};
  if (!setting.options.deltas) {
    AGGREX_ASSIGN(setting.options.base, Load(reader, arguments[1]));
  }
  AGGREX_ASSIGN(setting.options.executor, MakeExecutor(registry));
  for (const char* path : arguments.subspan(2)) {
    AGGREX_ASSIGN(CheckpointPtr model, Load(reader, path));
    setting.inputs.push_back({path, std::move(model)});
  }
  AGGREX_ASSIGN(Spec spec, ParseSpec(registry, arguments[0]));
  AGGREX_ASSIGN(setting.pipeline,
                Pipeline::Build(registry, std::move(spec), (*setting.inputs[0].model)->type()));
  for (size_t i = 0; setting.pipeline->Any(&Traits::weighted) && i < setting.inputs.size(); ++i) {
    setting.inputs[i].weight = 100 + 17 * i;
  }
  return setting;
}

Status RunRound(const Setting& setting, bool one_at_a_time, Sink& output) {
  AGGREX_ASSIGN(const auto round,
                Round::Start(setting.pipeline, setting.pipeline->Initialize(), setting.options));
  for (const Input& input : setting.inputs)
    AGGREX_TRY(one_at_a_time ? round->Take(input) : round->Add(input));
  return round->Finish(output).status();
}

Status ReadOnce(const Setting& setting) {
  return setting.options.executor->ForEach(
      setting.inputs.size(), [&](size_t i, Arena& /*scratch*/) {
        const Checkpoint& model = **setting.inputs[i].model;
        for (int t = 0; t < model.type().size(); ++t) {
          const TensorType& tensor = model.type()[t];
          if (IsFloat(tensor.dtype)) {
            benchmark::DoNotOptimize(kernels::FindNonFinite(
                {tensor.dtype, model.Data(t), static_cast<size_t>(tensor.size())}));
          }
        }
        return OkStatus();
      });
}

Status Main(std::span<char*> arguments) {
  if (arguments.size() < 4) return BadUsage("usage: driver MODE SPEC BASE CLIENT...");
  Registry registry;
  const std::string mode = arguments[0];
  AGGREX_ASSIGN(const Setting setting, Prepare(registry, arguments.subspan(1)));
  MemoryModel output(setting.pipeline->type());
  Status status;
  benchmark::RegisterBenchmark(mode, [&](benchmark::State& state) {
    while (state.KeepRunning())
      status.Update(mode == "read" ? ReadOnce(setting) : RunRound(setting, mode == "each", output));
  })->UseRealTime();
  benchmark::RunSpecifiedBenchmarks();
  return status;
}

}  // namespace
}  // namespace aggrex

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const absl::Status status = aggrex::Main({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
