// A broadcast is a split round turned around: the server is its one client, and every receiver
// takes the mean of that one message.
#include "core/broadcast.h"

#include "core/block_coder.h"
#include "core/broadcast_file.h"
#include "core/fingerprint.h"
#include "core/message.h"
#include "core/text.h"

namespace aggrex {
namespace {

constexpr char kSender[] = "server";
// In a state, beside the codecs' entries: the last round file, and each tensor that receivers hold.
constexpr char kLastRound[] = "broadcast/round";
std::string HeldKey(int tensor) { return absl::StrCat("broadcast/", tensor); }

// What receivers hold after the broadcasts that a state has counted.
struct Held {
  RoundFile round;
  std::shared_ptr<MemoryModel> model;

  // Takes its entries out of `state`.
  static StatusOr<Held> Take(State& state) {
    const Status foreign = BadInput("the state was not written by a broadcast");
    auto& arrays = state.record.arrays;
    const auto last = arrays.extract(kLastRound);
    if (!last || last.mapped().dtype != DType::kU8) return foreign;
    Held held;
    AGGREX_ASSIGN(held.round, RoundFile::Read(BorrowBytes(AsText(last.mapped().as<std::byte>()))));
    const auto owner = std::make_shared<std::vector<Array>>();
    std::vector<std::byte*> tensors;
    for (const TensorType& tensor : held.round.type.tensors()) {
      const auto entry = arrays.extract(HeldKey(tensors.size()));
      if (!entry || entry.mapped().dtype != DType::kU8 || entry.mapped().size != tensor.bytes()) {
        return foreign;
      }
      tensors.push_back(owner->emplace_back(entry.mapped()).data.get());
    }
    held.model = std::make_shared<MemoryModel>(held.round.type, std::move(tensors), owner);
    return held;
  }

  Status Put(State& state) const {
    const auto bytes = std::make_shared<std::string>();
    AGGREX_TRY(round.Write(*StringSink(*bytes)));
    state.record.arrays[kLastRound] = {
        DType::kU8, bytes->size(), {bytes, reinterpret_cast<std::byte*>(bytes->data())}};
    for (int tensor = 0; tensor < round.type.size(); ++tensor) {
      state.record.arrays[HeldKey(tensor)] = {DType::kU8,
                                              static_cast<size_t>(round.type[tensor].bytes()),
                                              {model, model->Tensor<std::byte>(tensor).data()}};
    }
    return OkStatus();
  }
};

class Discard final : public Sink {
  Status Write(std::span<const Segment>, const std::byte*) override { return OkStatus(); }
};

// The tensors of `type` in a model that may have more: a file that cannot share storage holds a
// tied tensor under each of its names.
class Subset final : public Checkpoint {
 public:
  // Null if the model lacks one.
  static CheckpointPtr Of(CheckpointPtr model, const ValueType& type) {
    auto subset = std::make_shared<Subset>();
    for (const TensorType& tensor : type.tensors()) {
      const std::optional<int> found = model->type().Find(tensor.name);
      if (!found || model->type()[*found] != tensor) return nullptr;
      subset->tensors_.push_back(*found);
    }
    subset->model_ = std::move(model);
    subset->type_ = type;
    return subset;
  }

  const ValueType& type() const override { return type_; }
  const std::byte* Data(int tensor) const override { return model_->Data(tensors_[tensor]); }
  Status Read(std::span<const Segment> segments, std::byte* out) const override {
    std::vector<Segment> renumbered(segments.begin(), segments.end());
    for (Segment& segment : renumbered) segment.tensor = tensors_[segment.tensor];
    return model_->Read(renumbered, out);
  }

 private:
  CheckpointPtr model_;
  ValueType type_;
  std::vector<int> tensors_;
};

Status CheckCodecsAlone(const Pipeline& pipeline) {
  for (const StageInfo& info : pipeline.stages()) {
    if (info.traits.keeps_client_state) {
      return BadUsage("a broadcast needs no ", info.stage.label,
                      ": with --state, the next difference holds whatever this one loses");
    }
    if (info.spec.factory->kind != Kind::kCodec &&
        (!info.traits.linear || info.traits.interactive)) {
      return BadUsage("a broadcast takes codecs and routes, not ", info.stage.label);
    }
  }
  return OkStatus();
}

StatusOr<PipelinePtr> BuildPipeline(Registry& registry, std::string_view codecs,
                                    const ValueType& type, const BroadcastOptions& options) {
  AGGREX_ASSIGN(Spec spec, LoadSpec(registry, codecs));
  for (const StageSpec& stage : spec.stages) {
    if (stage.factory->kind == Kind::kReducer || stage.factory->kind == Kind::kServerStep) {
      return BadUsage("a broadcast has one sender, so its spec is codecs without ",
                      stage.factory->name);
    }
  }
  AGGREX_ASSIGN(const Spec mean, ParseSpec(registry, "mean"));
  spec.stages.push_back(mean.stages[0]);
  AGGREX_ASSIGN(PipelinePtr pipeline,
                Pipeline::Build(registry, std::move(spec), type, {.buffers = options.buffers}));
  AGGREX_TRY(CheckCodecsAlone(*pipeline));
  if (const StageInfo* learner = pipeline->Any(&Traits::learns); learner && !options.stateful) {
    return BadUsage(Quote(learner->stage.label),
                    " learns from round to round, so it needs --state FILE");
  }
  return pipeline;
}

// The senders below write the body, and update `state` and `held`.

StatusOr<BroadcastResult> SendFull(const CheckpointPtr& model, const BroadcastOptions& options,
                                   State& state, Held& held, ByteSink& sink) {
  if (model) {
    held.round = {.type = model->type(), .output = OutputPlan::Of(model->type())};
    // The codecs start afresh, so this also changes the spec or the model.
    state = {.rounds = state.rounds + 1};
    if (options.stateful) {
      AGGREX_ASSIGN(held.model, MemoryModel::CopyOf(*model));
    }
  }
  held.round = {.number = state.rounds, .type = held.round.type, .output = held.round.output};
  AGGREX_ASSIGN(const int64_t size, WriteExactModel(held.model ? *held.model : *model, sink));
  return BroadcastResult{.bytes = size};
}

StatusOr<BroadcastResult> SendCoded(const PipelinePtr& pipeline, const CheckpointPtr& model,
                                    const BroadcastOptions& options, State& state, Held& held,
                                    ByteSink& sink) {
  if (state.stages.empty()) {
    const int64_t rounds = state.rounds;
    state = pipeline->Initialize();
    state.rounds = rounds;
  }
  const RoundOptions round_options = {.base = held.model,
                                      .like = held.model ? nullptr : model,
                                      .deltas = !held.model,
                                      .seed = options.seed,
                                      .executor = options.executor};
  AGGREX_ASSIGN(held.round, RoundFile::Prepare(pipeline, state, round_options));
  if (options.stateful) held.round.parameters.numbers[kFeedbackParameter] = 1;
  AGGREX_ASSIGN(const auto round, held.round.Resume(pipeline, state, round_options));
  const Input input = {.id = kSender, .model = model, .weight = 1};
  AGGREX_ASSIGN(const SentMessage sent, WriteMessage(held.round, round->setup(), input, sink));

  // Coding again gives the bits that receivers will have, without holding the message.
  AGGREX_TRY(round->Add(input));
  Discard discard;
  if (options.stateful) held.model = std::make_shared<MemoryModel>(pipeline->type());
  AGGREX_ASSIGN(RoundResult result,
                round->Finish(options.stateful ? static_cast<Sink&>(*held.model) : discard));
  state = std::move(result.state);
  return BroadcastResult{.bytes = sent.bytes, .findings = std::move(result.findings)};
}

}  // namespace

StatusOr<BroadcastResult> Broadcast(Registry& registry, std::string_view codecs,
                                    const CheckpointPtr& model, const BroadcastOptions& options,
                                    ByteSink& sink) {
  State state;
  Held held;
  if (options.stateful && options.state) {
    state = *options.state;
    AGGREX_ASSIGN(held, Held::Take(state));
  }
  if (!model && !(options.full && held.model)) {
    return BadUsage("there is no model to send: only --full can do without one, by taking it from ",
                    "the --state of earlier broadcasts");
  }
  BroadcastResult result;
  if (options.full) {
    AGGREX_ASSIGN(result, SendFull(model, options, state, held, sink));
  } else {
    const ValueType& type = held.model ? held.model->type() : model->type();
    if (const auto difference = model->type().DifferenceFrom(type, ValueType::Floats::kSame)) {
      return BadInput("receivers hold another model, which only --full replaces: ", *difference);
    }
    AGGREX_ASSIGN(const PipelinePtr pipeline, BuildPipeline(registry, codecs, type, options));
    AGGREX_ASSIGN(result, SendCoded(pipeline, model, options, state, held, sink));
  }
  if (model && options.output) held.round.output = *options.output;
  AGGREX_ASSIGN(result.bytes, BroadcastFile::Finish(held.round, result.bytes, sink));
  result.number = held.round.number;
  if (result.findings.measurements.size() == 1) {
    // A single chain answers for the whole message, which is here more than a client's.
    result.findings.measurements.begin()->second["message_bytes"] = result.bytes;
  }
  if (options.stateful) {
    AGGREX_TRY(held.Put(state));
    result.state = std::move(state);
  }
  return result;
}

struct Reception::Contents : BroadcastFile {};

StatusOr<Reception> Reception::Open(const ByteSourcePtr& message) {
  AGGREX_ASSIGN(BroadcastFile file, BroadcastFile::Read(message));
  Reception reception;
  reception.contents_ = std::make_shared<Contents>(std::move(file));
  return reception;
}

const ValueType& Reception::type() const { return contents_->round.type; }
const OutputPlan& Reception::output() const { return contents_->round.output; }
bool Reception::needs_held_model() const { return contents_->round.base_fingerprint.has_value(); }

Status Reception::Decode(Registry& registry, const CheckpointPtr& held,
                         std::shared_ptr<Executor> executor, Sink& output) const {
  const RoundFile& file = contents_->round;
  if (file.spec.empty()) return ReadExactModel(contents_->body, file.type, *executor, output);

  RoundOptions options = {.executor = std::move(executor)};
  if (needs_held_model()) {
    options.base = held ? Subset::Of(held, file.type) : nullptr;
    std::optional<uint64_t> fingerprint;
    if (options.base) {
      AGGREX_ASSIGN(fingerprint, Fingerprint(*options.base, *options.executor));
    }
    if (fingerprint != file.base_fingerprint) {
      return BadInput(
          "broadcast ", file.number, " is a difference from the result of broadcast ",
          file.number - 1,
          held ? ", and this receiver holds something else" : ", and this receiver holds nothing",
          ": it has missed a broadcast or taken this one already. The server can send the full "
          "model with ",
          "`aggrex broadcast --full --state FILE -o MESSAGE`");
    }
  }
  const auto decode = [&]() -> Status {
    AGGREX_ASSIGN(const PipelinePtr pipeline, file.BuildPipeline(registry));
    AGGREX_TRY(CheckCodecsAlone(*pipeline));
    AGGREX_ASSIGN(auto setup, file.Join(pipeline, options));
    Round round(std::move(setup));
    AGGREX_TRY(round.Add(OpenMessage(file, pipeline, kSender, contents_->body)));
    return round.Finish(output).status();
  };
  // The spec is the sender's, not the caller's.
  const Status status = decode();
  return IsBadUsage(status) ? BadInput(status.message()) : status;
}

}  // namespace aggrex
