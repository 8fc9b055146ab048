// Binds the client's half of a round, and broadcast.
#include <filesystem>

#include "core/broadcast.h"
#include "core/client_state.h"
#include "core/message.h"
#include "core/text.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/native/round.h"

namespace aggrex::python {
namespace {

// Where a client's state comes from and goes to: bytes, a file that stays locked, or nowhere.
class KeptState {
 public:
  explicit KeptState(nb::handle source) : given_(!source.is_none()) {
    if (!nb::isinstance<nb::bytes>(source)) {
      if (given_) path_ = PathOf(source);
    } else if (nb::len(source) > 0) {
      stored_ = FromBytes(nb::borrow<nb::bytes>(source));
    }
  }

  StatusOr<std::shared_ptr<const Record>> Read(const RoundFile& round, const Pipeline& pipeline,
                                               const std::string& client) {
    const StageInfo* keeper = pipeline.Any(&Traits::keeps_client_state);
    if (keeper == nullptr) return nullptr;
    if (!given_) {
      return BadUsage(Quote(keeper->stage.label), " keeps state at the client: pass client_state");
    }
    if (!path_.empty()) {
      AGGREX_ASSIGN(file_, NewFile::Create(path_));
      if (std::filesystem::exists(path_)) {
        AGGREX_ASSIGN(stored_, OpenFile(path_));
      }
    }
    auto state = ReadClientState(round, pipeline, client, stored_);
    AGGREX_TRY(At(state.status(), "the client state"));
    return state;
  }

  Status Write(const RoundFile& round, const Pipeline& pipeline, const Input& input,
               const Record& after) {
    const auto write = [&](ByteSink& sink) {
      return WriteClientState(round, pipeline, input.id, *input.state, after, sink);
    };
    if (!file_) return write(*StringSink(bytes_));
    AGGREX_TRY(write(*file_));
    return file_->Commit();
  }

  // None unless Write kept it in memory.
  nb::object bytes() const { return bytes_.empty() ? nb::none() : nb::object(ToBytes(bytes_)); }

 private:
  bool given_;
  std::string path_;
  ByteSourcePtr stored_;
  std::unique_ptr<NewFile> file_;
  std::string bytes_;
};

// Gives the message and the client's next state.
nb::tuple Encode(nb::bytes announcement, const Cohort& base, nb::handle model,
                 const std::string& client, std::optional<double> weight, nb::handle state,
                 const SharedExecutor& executor) {
  Registry& registry = Plugins();
  const ByteSourcePtr source = FromBytes(std::move(announcement));
  ModelReader reader(registry, {base.state_dict});
  const Model opened = Unwrap(Model::Open(model, reader));
  KeptState kept(state);
  std::string message;
  WithoutGil([&] {
    const StatusOr<RoundFile> round = RoundFile::Read(source);
    AGGREX_TRY(At(round.status(), "the announcement"));
    Input input{
        .id = client, .model = base.Conform(round->type, opened.checkpoint), .weight = weight};
    AGGREX_TRY(input.model.status());
    AGGREX_TRY(round->CheckModel(**input.model));
    AGGREX_ASSIGN(const PipelinePtr pipeline, round->BuildPipeline(registry));
    AGGREX_ASSIGN(const auto setup, round->Join(pipeline, {.base = base.reference,
                                                           .executor = executor.executor,
                                                           .progress = CheckSignals}));
    AGGREX_ASSIGN(input.state, kept.Read(*round, *pipeline, client));
    AGGREX_ASSIGN(const SentMessage sent,
                  WriteMessage(*round, *setup, input, *StringSink(message)));
    AGGREX_TRY(reader.files().CheckUnchanged());
    return sent.next_state ? kept.Write(*round, *pipeline, input, *sent.next_state) : OkStatus();
  });
  return nb::make_tuple(ToBytes(message), kept.bytes());
}

// Gives the message, and a RoundResult with the findings and any state.
nb::tuple SendModel(const std::string& codecs, const Cohort& model, bool stateful,
                    std::optional<State> state, bool full, std::vector<std::string> buffers,
                    std::optional<uint64_t> seed, const SharedExecutor& executor) {
  Registry& registry = Plugins();
  const BroadcastOptions options{.stateful = stateful,
                                 .state = std::move(state),
                                 .full = full,
                                 .buffers = std::move(buffers),
                                 .seed = seed,
                                 .executor = executor.executor};
  std::string message;
  BroadcastResult sent = WithoutGil(
      [&] { return Broadcast(registry, codecs, model.reference, options, *StringSink(message)); });
  return nb::make_tuple(ToBytes(message), std::move(sent.state),
                        RoundResult{.findings = std::move(sent.findings)});
}

Output Receive(nb::bytes message, const Cohort& held, const SharedExecutor& executor) {
  Registry& registry = Plugins();
  const ByteSourcePtr source = FromBytes(std::move(message));
  return WithoutGil([&]() -> StatusOr<Output> {
    AGGREX_ASSIGN(const Reception reception, Reception::Open(source));
    if (held.reference) {
      const auto difference =
          reception.type().DifferenceFrom(held.reference->type(), ValueType::Floats::kAnyPrecision);
      if (difference) return BadInput("the broadcast is for another model: ", *difference);
    }
    const Output output{std::make_shared<MemoryModel>(reception.type())};
    AGGREX_TRY(reception.Decode(registry, held.reference, executor.executor, *output.model));
    return output;
  });
}

const bool kExchangeBound = AddBinder([](nb::module_& module) {
  module.def("encode", &Encode, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg());
  module.def("broadcast", &SendModel, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg().none(), nb::arg());
  module.def("receive", &Receive);
});

}  // namespace
}  // namespace aggrex::python
