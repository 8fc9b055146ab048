// aggrex explain: what a spec does, and what it costs on a model.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/format.h"
#include "core/message.h"
#include "core/text.h"
#include "kernels/convert.h"
#include "tools/command.h"

namespace aggrex::cli {
namespace {

struct ExplainArguments {
  std::string spec = "mean";
  std::string like;
  std::vector<std::string> buffers;
};

// A stand-in for a client's update: normal floats with a spread of 0.01, and integers of zero.
class SampleUpdate final : public Checkpoint {
 public:
  explicit SampleUpdate(ValueType type) : type_(std::move(type)), values_(kBlockSize) {
    std::mt19937 random(type_.size());
    std::normal_distribution<double> normal(0, 0.01);
    for (double& value : values_) value = normal(random);
  }
  const ValueType& type() const override { return type_; }
  Status Read(std::span<const Segment> segments, std::byte* out) const override {
    for (const Segment& segment : segments) {
      const DType dtype = ScalarType(type_[segment.tensor].dtype);
      std::fill_n(out, segment.size * Width(dtype), std::byte{0});
      if (IsFloat(dtype))
        kernels::RoundTo(dtype, values_.data(), std::min(segment.size, kBlockSize), out);
      out += segment.size * Width(dtype);
    }
    return OkStatus();
  }

 private:
  ValueType type_;
  std::vector<double> values_;
};

class Discard final : public ByteSink {
  Status Write(int64_t /*offset*/, std::span<const std::byte> /*data*/) override {
    return OkStatus();
  }
};

StatusOr<int64_t> MessageBytes(Registry& registry, const PipelinePtr& pipeline) {
  const auto update = std::make_shared<SampleUpdate>(pipeline->type());
  RoundOptions options{
      .base = pipeline->Any(&Traits::needs_base) ? update : nullptr, .deltas = true, .seed = 0};
  AGGREX_ASSIGN(options.executor, MakeExecutor(registry));
  AGGREX_ASSIGN(const RoundFile round,
                RoundFile::Prepare(pipeline, pipeline->Initialize(), options));
  AGGREX_ASSIGN(const auto setup, round.Join(pipeline, options));
  Discard sink;
  AGGREX_ASSIGN(
      const SentMessage sent,
      WriteMessage(round, *setup,
                   {.id = "client", .model = update, .state = std::make_shared<Record>()}, sink));
  return sent.bytes;
}

std::string TraitsText(const Traits& traits) {
  const std::pair<bool, std::string_view> all[] = {
      {traits.linear, "linear"},
      {traits.weighted, "takes weights"},
      {traits.bounds_norm, "bounds the norm"},
      {traits.raises_norm, "may raise the norm"},
      {traits.biased, "biased"},
      {traits.encodes, "encodes"},
      {traits.cohort, "sees all clients at once"},
      {traits.hides_clients, "leaves only the sum"},
      {traits.adds_noise, "adds noise"},
      {traits.needs_deltas, "needs --base or --deltas"},
      {traits.needs_base, "needs --base"},
      {traits.learns || traits.needs_ledger, "needs --state"},
      {traits.keeps_client_state, "keeps client state"}};
  std::vector<std::string_view> held;
  for (const auto& [holds, text] : all) {
    if (holds) held.push_back(text);
  }
  return absl::StrJoin(held, ", ");
}

std::string Shortened(const std::string& type) {
  return type.size() <= 240
             ? type
             : absl::StrCat(type.substr(0, 160), " ... ", type.substr(type.size() - 60));
}

std::string Stages(const Pipeline& pipeline, bool sized) {
  std::string text = "Stages, each around the next:\n";
  std::vector<int> depths;
  for (const StageInfo& stage : pipeline.stages()) {
    depths.push_back(stage.parent < 0 ? 1 : depths[stage.parent] + 1);
    const std::string indent(2 * depths.back(), ' ');
    std::string facts = TraitsText(stage.traits);
    if (sized)
      facts = absl::StrCat(stage.tensors.size(), " tensors", facts.empty() ? "" : "; ", facts);
    absl::StrAppend(&text, indent, stage.spec.ToString(StageSpec::Defaults::kShow), "  # ", facts,
                    "\n");
  }
  return text;
}

std::string Costs(Registry& registry, const PipelinePtr& pipeline) {
  int64_t values = 0;
  int64_t bytes = 0;
  for (const TensorType& tensor : pipeline->type().tensors()) {
    values += tensor.size();
    bytes += tensor.bytes();
  }
  const StatusOr<int64_t> sent = MessageBytes(registry, pipeline);
  const std::string message =
      sent.ok() ? absl::StrFormat(
                      "%d bytes (%.3g bits a value) for a normal update with a spread of 0.01",
                      *sent, 8.0 * *sent / std::max<int64_t>(values, 1))
                : absl::StrCat("no single message: ", sent.status().message());
  const bool cohort = pipeline->Any(&Traits::cohort);
  constexpr double kMiB = 1 << 20;
  // A block of each client in a sweep and of its difference from the base, the bins, and the
  // result.
  const double block_mib = kBlockSize * sizeof(float) / kMiB;
  const double sweep_mib = block_mib * (2 * kernels::BinnedSum::kSweep + 3) +
                           kernels::BinnedSum::Bytes(kBlockSize, false) / kMiB;
  const std::string memory =
      cohort ? absl::StrFormat("about %.2g MiB per client and thread", 2 * block_mib)
             : absl::StrFormat("about %.2g MiB per thread, for any number of clients", sweep_mib);
  return absl::StrCat(
      "Takes:      ", Shortened(PlacedType{pipeline->type(), Placement::kClients}.ToString()),
      "\nGives:      ", Shortened(PlacedType{pipeline->type(), Placement::kServer}.ToString()),
      "\nModel:      ", values, " values, ", bytes, " bytes\nPer client: ", message,
      "\nMemory:     ", memory, pipeline->Any(&Traits::learns) ? ", besides the state\n" : "\n");
}

Status Explain(Registry& registry, const ExplainArguments& arguments) {
  AGGREX_ASSIGN(Spec spec, LoadSpec(registry, arguments.spec));
  ValueType type;
  if (!arguments.like.empty()) {
    const StatusOr<StoredModelPtr> model = ModelReader(registry).Open(arguments.like);
    AGGREX_TRY(At(model.status(), Quote(arguments.like)));
    type = (*model)->type();
  }
  AGGREX_ASSIGN(const PipelinePtr pipeline,
                Pipeline::Build(registry, std::move(spec), type, {arguments.buffers}));
  const std::string text = absl::StrCat(
      pipeline->spec().ToString(StageSpec::Defaults::kShow), "\n\n",
      Stages(*pipeline, type.size() > 0), "\n",
      arguments.like.empty() ? "Add --like FILE for types, bytes per client and memory.\n"
                             : Costs(registry, pipeline));
  std::fputs(Printable(text).c_str(), stdout);
  return OkStatus();
}

Command DescribeExplain() {
  const auto arguments = std::make_shared<ExplainArguments>();
  return {
      "explain",
      "Show a pipeline's stages with their defaults, and what it costs on a model",
      {{"--spec", &arguments->spec, "The pipeline, or @FILE (default: mean)"},
       {"--like", &arguments->like, "A model with the clients' tensors"},
       {"--buffers", &arguments->buffers, "A glob of more tensors to treat as running statistics"}},
      [arguments](Registry& registry) { return Explain(registry, *arguments); }};
}

const bool kExplainAdded = AddCommand(DescribeExplain());

}  // namespace
}  // namespace aggrex::cli
