// Times rounds on clients that are in memory, through the C++ API.
//
//   driver BASE CLIENT...
//
// For each line "MODE TARGET SPEC" of standard input, it prints the seconds of the fastest round.
// MODE is "all" (clients at once), "each" (one at a time) or "read" (only read them, for scale).
// TARGET is "best" or "avx2". The clients are differences; a server step also gets BASE.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "benchmark/benchmark.h"
#include "core/executor.h"
#include "core/format.h"
#include "core/round.h"
#include "hwy/targets.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

struct Setting {
  PipelinePtr pipeline;
  RoundOptions options;
  std::vector<Input> inputs;
};

// Each tensor in an allocation of its own, as torch holds them for the peers and for Python. The
// engine's own buffers have huge pages, which are read faster.
StatusOr<CheckpointPtr> LoadOnHeap(const Checkpoint& stored) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  const auto memory = std::make_shared<std::vector<std::vector<Line>>>();
  std::vector<std::byte*> tensors;
  for (int t = 0; t < stored.type().size(); ++t) {
    const TensorType& tensor = stored.type()[t];
    tensors.push_back(reinterpret_cast<std::byte*>(
        memory->emplace_back(tensor.bytes() / sizeof(Line) + 1).data()));
    const Segment whole{t, 0, static_cast<size_t>(tensor.size())};
    AGGREX_TRY(stored.Read({&whole, 1}, tensors.back()));
  }
  return std::make_shared<MemoryModel>(stored.type(), std::move(tensors), memory);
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
          benchmark::DoNotOptimize(kernels::FindNonFinite(
              {tensor.dtype, model.Data(t), static_cast<size_t>(tensor.size())}));
        }
        return OkStatus();
      });
}

struct Fastest : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration)
        seconds = std::min(seconds, run.real_accumulated_time / run.iterations);
    }
  }
  double seconds = INFINITY;
};

// Repeats for about half a second, and at least twice.
StatusOr<double> Time(absl::FunctionRef<Status()> work) {
  Status status;
  benchmark::ClearRegisteredBenchmarks();
  benchmark::RegisterBenchmark("round",
                               [&](benchmark::State& state) {
                                 while (state.KeepRunning()) status.Update(work());
                               })
      ->UseRealTime()
      ->MinTime(0.01);
  Fastest fastest;
  for (int runs = 0; runs < 2 || runs * std::max(fastest.seconds, 0.05) < 0.5; ++runs) {
    benchmark::RunSpecifiedBenchmarks(&fastest);
    AGGREX_TRY(status);
  }
  return fastest.seconds;
}

Status Main(std::span<char*> paths) {
  if (paths.size() < 2) return BadUsage("usage: driver BASE CLIENT...");
  Registry registry;
  ModelReader reader(registry);
  std::vector<CheckpointPtr> models;
  for (const char* path : paths) {
    AGGREX_ASSIGN(const auto stored, reader.Open(path));
    AGGREX_ASSIGN(models.emplace_back(), LoadOnHeap(*stored));
  }
  Setting setting{.options = {.deltas = true, .seed = 1}};
  AGGREX_ASSIGN(setting.options.executor, MakeExecutor(registry));
  MemoryModel output(models[0]->type());

  std::string mode, target, text;
  while (std::getline(std::cin >> mode >> target, text)) {
    hwy::DisableTargets(target == "avx2" ? HWY_AVX2 - 1 : 0);  // Better targets have lower bits.
    AGGREX_ASSIGN(Spec spec, ParseSpec(registry, text));
    AGGREX_ASSIGN(setting.pipeline, Pipeline::Build(registry, std::move(spec), models[0]->type()));
    setting.options.base = setting.pipeline->Any(&Traits::needs_base) ? models[0] : nullptr;
    setting.inputs.clear();
    for (size_t i = 1; i < models.size(); ++i) {
      setting.inputs.push_back({paths[i], models[i]});
      if (setting.pipeline->Any(&Traits::weighted)) setting.inputs.back().weight = 83 + 17 * i;
    }
    const auto work = [&] {
      return mode == "read" ? ReadOnce(setting) : RunRound(setting, mode == "each", output);
    };
    AGGREX_ASSIGN(const double seconds, Time(work));
    std::cout << seconds << '\n' << std::flush;
  }
  return OkStatus();
}

}  // namespace
}  // namespace aggrex

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const absl::Status status = aggrex::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
