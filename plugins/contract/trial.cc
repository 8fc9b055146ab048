#include "plugins/contract/trial.h"

#include <cmath>
#include <random>

#include "core/message.h"
#include "core/report.h"
#include "kernels/convert.h"

namespace aggrex::contract {
namespace {

constexpr int kClients = 11;

StatusOr<ValueType> ModelType(bool integers) {
  if (integers) {
    return ValueType::Create({{"empty", DType::kI32, {0, 3}},
                              {"scalar", DType::kI64, {}},
                              {"weight", DType::kI32, {kBlockSize + 77}}});
  }
  return ValueType::Create({{"cancelling", DType::kF32, {1001}},
                            {"cancelling64", DType::kF64, {203}},
                            {"empty", DType::kF32, {0, 3}},
                            {"half.bias", DType::kF16, {37}},
                            {"half.weight", DType::kBF16, {9, 35}},
                            {"norm.count", DType::kI64, {}},
                            {"norm.mask", DType::kBool, {5}},
                            {"norm.running_var", DType::kF32, {6}},
                            {"scalar", DType::kF32, {}},
                            {"weight", DType::kF32, {2 * kBlockSize + 77}}});
}

// The base if `client` is negative. In the cancelling tensors, magnitudes span 24 decades and each
// odd client nearly undoes the one before it.
ModelPtr MakeModel(const ValueType& type, int client) {
  const auto model = std::make_shared<MemoryModel>(type);
  std::mt19937_64 own(client + 100);
  std::mt19937_64 pair(client / 2 + 200);
  std::uniform_real_distribution<double> unit;
  for (int t = 0; t < type.size(); ++t) {
    const TensorType& tensor = type[t];
    std::byte* out = model->Tensor<std::byte>(t).data();
    if (!IsFloat(tensor.dtype)) {
      std::vector<Int128> values(tensor.size());
      for (Int128& x : values) x = client < 0 || tensor.dtype == DType::kBool ? 0 : own() % 100;
      kernels::NarrowTo(tensor.dtype, values.data(), values.size(), out);
      continue;
    }
    std::vector<double> values(tensor.size());
    for (double& x : values) {
      if (!tensor.name.starts_with("cancelling")) {
        x = 0.5 + (client < 0 ? 0 : 0.02 * (unit(own) - 0.5) * (1 + client % 3));
      } else if (client >= 0) {
        const double shared = std::pow(10, -24 * unit(pair)) * (client % 2 ? -1 : 1);
        x = own() % 4 ? shared : std::pow(10, -24 * unit(own));
      }
    }
    kernels::RoundTo(tensor.dtype, values.data(), values.size(), out);
  }
  return model;
}

// The server and each client see only the bytes that the other side wrote.
StatusOr<RoundResult> RunSplit(const Trial& trial, const RoundOptions& options, Sink& output) {
  AGGREX_ASSIGN(const RoundFile prepared, RoundFile::Prepare(trial.pipeline, trial.state, options));
  std::string announcement;
  AGGREX_TRY(prepared.Write(*StringSink(announcement)));
  AGGREX_ASSIGN(const RoundFile file, RoundFile::Read(BorrowBytes(announcement)));
  AGGREX_ASSIGN(const PipelinePtr pipeline, file.BuildPipeline(*trial.registry));
  AGGREX_ASSIGN(const auto setup, file.Join(pipeline, options));
  AGGREX_ASSIGN(const auto round, file.Resume(pipeline, trial.state, options));
  for (const Input& input : trial.inputs) {
    std::string message;
    AGGREX_TRY(WriteMessage(file, *setup, input, *StringSink(message)).status());
    AGGREX_TRY(round->Add(OpenMessage(file, pipeline, input.id, OwnBytes(std::move(message)))));
  }
  return round->Finish(output);
}

StatusOr<RoundResult> RunWhole(const Trial& trial, const RoundOptions& options, Sink& output) {
  AGGREX_ASSIGN(const auto round, Round::Start(trial.pipeline, trial.state, options));
  for (const Input& input : trial.inputs) {
    AGGREX_TRY(trial.arrival == Arrival::kAtOnce ? round->Add(input) : round->Take(input));
  }
  return round->Finish(output);
}

}  // namespace

std::string Serialize(const State& state) {
  std::string bytes;
  return state.Write(*StringSink(bytes)).ok() ? bytes : "";
}

std::string Outcome::Bits() const {
  std::string bits;
  for (int t = 0; t < model->type().size(); ++t)
    bits += AsText({model->Data(t), static_cast<size_t>(model->type()[t].bytes())});
  return bits;
}

std::string Outcome::AllBits() const {
  return Bits() + ReportJson({.total_weight = result.total_weight, .findings = result.findings}) +
         Serialize(result.state);
}

StatusOr<Trial> Trial::Create(Registry& registry, const std::string& spec, bool integers) {
  AGGREX_ASSIGN(const ValueType type, ModelType(integers));
  AGGREX_ASSIGN(Spec parsed, ParseSpec(registry, spec));
  Trial trial{.registry = &registry, .base = MakeModel(type, -1)};
  AGGREX_ASSIGN(trial.pipeline, Pipeline::Build(registry, std::move(parsed), type));
  trial.state = trial.pipeline->Initialize();
  for (int i = 0; i < kClients; ++i) {
    trial.inputs.push_back({absl::StrCat("client", i), MakeModel(type, i)});
    const int pair = i / 2;
    if (trial.pipeline->Any(&Traits::weighted)) trial.inputs.back().weight = 0.3 + 7 * pair;
  }
  return trial;
}

StatusOr<Outcome> Trial::Run() const {
  RoundOptions options{.base = base, .seed = 7, .bad_clients = bad_clients};
  AGGREX_ASSIGN(options.executor, MakeExecutor(*registry, executor));
  Outcome outcome{.model = std::make_shared<MemoryModel>(pipeline->type())};
  const auto run = arrival == Arrival::kAsMessages ? RunSplit : RunWhole;
  AGGREX_ASSIGN(outcome.result, run(*this, options, *outcome.model));
  return outcome;
}

}  // namespace aggrex::contract
