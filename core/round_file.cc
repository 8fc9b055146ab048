#include "core/round_file.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "core/container.h"
#include "core/fingerprint.h"
#include "core/split.pb.h"

namespace aggrex {
namespace {

constexpr ContainerKind kRoundFile{"ROND", "round file", 1};

Status Malformed(std::string_view what) {
  return BadInput("the round file is malformed in its ", what);
}

StatusOr<OutputPlan> ParseOutput(const stored::Round& header, const ValueType& type) {
  OutputPlan output = {.type = type};
  for (const auto& pair : header.metadata()) output.metadata[pair.key()] = pair.value();
  std::set<std::string_view> names;
  std::set<int> tensors;
  for (const auto& entry : header.entries()) {
    if (entry.tensor() >= type.size()) return Malformed("tensor names");
    const int tensor = entry.tensor();
    const std::string& name = entry.has_name() ? entry.name() : type[tensor].name;
    if (!names.insert(name).second) return Malformed("tensor names");
    tensors.insert(tensor);
    output.entries.push_back({name, tensor});
  }
  if (tensors.size() != type.size()) return Malformed("tensor names");
  return output;
}

Status CheckInfinities(const Infinities& infinities, std::span<const Block> blocks) {
  for (const auto& [index, runs] : infinities.runs) {
    // The 8-bit floats but one cannot hold an infinity.
    const bool possible = index < blocks.size() && blocks[index].is_float() &&
                          (Width(blocks[index].dtype) > 1 || blocks[index].dtype == DType::kF8E5M2);
    size_t end = 0;
    for (const Infinities::Run& run : runs) {
      if (!possible || run.offset < end) return Malformed("infinities");
      end = run.offset + run.size;
      if (end > blocks[index].size) return Malformed("infinities");
    }
  }
  return OkStatus();
}

// Stages count on finding what their prepare step wrote.
Status CheckParameters(const Record& given, const Record& prepared) {
  for (const auto& [name, value] : prepared.numbers) {
    const auto found = given.numbers.find(name);
    if (found == given.numbers.end() || std::isnan(found->second)) return Malformed("parameters");
  }
  for (const auto& [name, array] : prepared.arrays) {
    const auto found = given.arrays.find(name);
    if (found == given.arrays.end() || found->second.dtype != array.dtype ||
        found->second.size != array.size) {
      return Malformed("parameters");
    }
  }
  return OkStatus();
}

Status CheckBase(const RoundFile& round, const RoundOptions& options) {
  if (!options.base) {
    if (!round.base_fingerprint || options.sums_only) return OkStatus();
    return BadInput("the round was prepared with a base, so it needs that model as --base");
  }
  if (!round.base_fingerprint) return BadInput("the round was prepared without a base");
  AGGREX_ASSIGN(const uint64_t given, Fingerprint(*options.base, *options.executor));
  if (given == *round.base_fingerprint) return OkStatus();
  const auto difference = options.base->type().DifferenceFrom(round.type, ValueType::Floats::kSame);
  return BadInput("the base is not the one that the round was prepared with: ",
                  difference.value_or("its values differ"));
}

// Prepares a round from `state`, and then puts in what the file says.
StatusOr<std::shared_ptr<RoundSetup>> Restore(const RoundFile& round, PipelinePtr pipeline,
                                              const State& state, RoundOptions options) {
  AGGREX_TRY(CheckBase(round, options));
  AGGREX_TRY(CheckInfinities(round.infinities, pipeline->blocks()));
  options.like = nullptr;
  options.deltas = round.deltas;
  options.seed = round.seed;
  AGGREX_ASSIGN(const auto setup,
                RoundSetup::Prepare(std::move(pipeline), state, std::move(options)));
  AGGREX_TRY(CheckParameters(round.parameters, setup->context.parameters));
  setup->context.number = round.number;
  setup->context.parameters = round.parameters;
  setup->infinities = round.infinities;
  return setup;
}

}  // namespace

StatusOr<RoundFile> RoundFile::Prepare(const PipelinePtr& pipeline, const State& state,
                                       const RoundOptions& options) {
  AGGREX_ASSIGN(const auto setup, RoundSetup::Prepare(pipeline, state, options));
  std::random_device entropy;
  RoundFile round = {.id = std::uniform_int_distribution<uint64_t>()(entropy),
                     .number = setup->context.number,
                     .seed = setup->context.seed,
                     .spec = pipeline->spec().ToString(),
                     .type = pipeline->type(),
                     .buffers = pipeline->options().buffers,
                     .deltas = options.deltas,
                     .parameters = setup->context.parameters,
                     .infinities = setup->infinities,
                     .output = OutputPlan::Of(pipeline->type())};
  if (options.base) {
    AGGREX_ASSIGN(round.base_fingerprint, Fingerprint(*options.base, *setup->context.executor));
  }
  return round;
}

Status RoundFile::Write(ByteSink& sink) const {
  ContainerWriter writer(kRoundFile, sink);
  stored::Round header;
  header.set_id(id);
  header.set_number(number);
  header.set_seed(seed);
  header.set_spec(spec);
  header.set_type(type.Serialize());
  for (const std::string& glob : buffers) header.add_buffers(glob);
  header.set_deltas(deltas);
  if (base_fingerprint) header.set_base_fingerprint(*base_fingerprint);
  AGGREX_TRY(writer.AddRecord(parameters, *header.mutable_parameters()));
  for (const auto& [block, runs] : infinities.runs) {
    for (const Infinities::Run& run : runs) {
      auto& stored = *header.add_infinities();
      stored.set_block(block);
      stored.set_offset(run.offset);
      stored.set_size(run.size);
      stored.set_negative(run.negative);
    }
  }
  for (const auto& [name, tensor] : output.entries) {
    auto& entry = *header.add_entries();
    // Most entries bear their tensor's own name, which a broadcast should not pay for twice.
    if (name != type[tensor].name) entry.set_name(name);
    entry.set_tensor(tensor);
  }
  for (const auto& [key, value] : output.metadata) {
    auto& pair = *header.add_metadata();
    pair.set_key(key);
    pair.set_value(value);
  }
  return writer.Finish(header.SerializeAsString()).status();
}

StatusOr<RoundFile> RoundFile::Read(ByteSourcePtr source) {
  AGGREX_ASSIGN(const ContainerReader reader, ContainerReader::Open(kRoundFile, std::move(source)));
  stored::Round header;
  if (!header.ParseFromString(reader.header()) || header.number() < 1) return Malformed("header");
  RoundFile round = {.id = header.id(),
                     .number = header.number(),
                     .seed = header.seed(),
                     .spec = header.spec(),
                     .buffers = {header.buffers().begin(), header.buffers().end()},
                     .deltas = header.deltas()};
  if (header.has_base_fingerprint()) round.base_fingerprint = header.base_fingerprint();
  AGGREX_ASSIGN(round.type, ValueType::Parse(header.type()));
  AGGREX_ASSIGN(round.parameters, reader.ReadRecord(header.parameters()));
  AGGREX_ASSIGN(round.output, ParseOutput(header, round.type));
  for (const auto& run : header.infinities()) {
    if (run.block() > INT32_MAX || std::max(run.offset(), run.size()) > kBlockSize) {
      return Malformed("infinities");
    }
    round.infinities.runs[run.block()].push_back(
        {static_cast<uint16_t>(run.offset()), static_cast<uint16_t>(run.size()), run.negative()});
  }
  return round;
}

StatusOr<PipelinePtr> RoundFile::BuildPipeline(Registry& registry) const {
  StatusOr<Spec> parsed = ParseSpec(registry, spec);
  AGGREX_TRY(At(parsed.status(), "the round's pipeline"));
  return Pipeline::Build(registry, *std::move(parsed), type, {.buffers = buffers});
}

Status RoundFile::CheckModel(const Checkpoint& model) const {
  const auto difference = model.type().DifferenceFrom(type, ValueType::Floats::kAnyPrecision);
  return difference ? BadInput(*difference) : OkStatus();
}

StatusOr<std::shared_ptr<RoundSetup>> RoundFile::Join(PipelinePtr pipeline,
                                                      RoundOptions options) const {
  const State first = pipeline->Initialize();
  return Restore(*this, std::move(pipeline), first, std::move(options));
}

StatusOr<std::unique_ptr<Round>> RoundFile::Resume(PipelinePtr pipeline, const State& state,
                                                   RoundOptions options) const {
  if (state.rounds >= number) {
    return BadInput("the round file is stale: it is for round ", number,
                    ", and the state is already past round ", state.rounds);
  }
  if (state.rounds != number - 1) {
    return BadInput("the round file is for round ", number,
                    ", so it needs the --state that it was ",
                    "prepared with; this one is for round ", state.rounds + 1);
  }
  AGGREX_ASSIGN(auto setup, Restore(*this, std::move(pipeline), state, std::move(options)));
  return std::make_unique<Round>(std::move(setup));
}

}  // namespace aggrex
