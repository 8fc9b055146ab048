#include "python/native/round.h"

#include <mutex>
#include <shared_mutex>

#include "core/adapters.h"
#include "core/cohort.h"
#include "core/message.h"
#include "core/partial.h"
#include "core/report.h"
#include "core/text.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"

namespace aggrex::python {
namespace {

// A Round that any thread may add to, finish or close. Its methods release the GIL before they
// take the lock, since dropping a client's arrays takes the GIL.
class SharedRound {
 public:
  // With `announce`, clients in other processes can join through announcement().
  SharedRound(const BoundPipeline& bound, const State& state, RoundOptions options, bool announce)
      : pipeline_(bound.pipeline), options_(std::move(options)) {
    round_ = WithoutGil([&]() -> StatusOr<std::unique_ptr<Round>> {
      if (!announce) return Round::Start(pipeline_, state, options_);
      AGGREX_TRY(CheckOneMessage(*pipeline_));
      AGGREX_ASSIGN(file_, RoundFile::Prepare(pipeline_, state, options_));
      return file_->Resume(pipeline_, state, options_);
    });
  }

  nb::bytes Announcement() const {
    std::string bytes;
    WithoutGil([&] { return file_ ? file_->Write(*StringSink(bytes)) : NotAnnounced(); });
    return ToBytes(bytes);
  }

  void Add(Cohort& cohort, bool defer) {
    WithoutGil([&] {
      const std::shared_lock lock(mutex_);
      if (!round_) return Over();
      if (cohort.has_files) AGGREX_TRY(WeighByMetadata(*pipeline_, cohort.inputs));
      for (const Input& input : cohort.inputs) {
        AGGREX_TRY(defer ? round_->Add(input) : round_->Take(input));
      }
      return OkStatus();
    });
  }

  // With `vouched`, the transport says that `name` sent this with `weight`, and so must the
  // message.
  void AddMessage(nb::bytes message, const std::string& name, bool vouched,
                  std::optional<double> weight, bool defer) {
    const ByteSourcePtr source = FromBytes(std::move(message));
    WithoutGil([&] {
      const std::shared_lock lock(mutex_);
      if (!round_) return Over();
      if (!file_) return NotAnnounced();
      Round::Delivery delivery = OpenMessage(*file_, pipeline_, name, source);
      if (vouched && (delivery.id != name || (weight && delivery.weight != weight))) {
        const Status unreadable = delivery.open().status();
        const Status cause = !unreadable.ok() ? unreadable
                             : delivery.id != name
                                 ? BadInput("its message is that of ", Quote(delivery.id))
                                 : BadInput("its message has another weight than ", *weight);
        delivery = {name, weight, [cause] { return cause; }};
      }
      return defer ? round_->Add(std::move(delivery)) : round_->Take(std::move(delivery));
    });
  }

  void AddPartial(nb::bytes partial, const std::string& name) {
    const ByteSourcePtr source = FromBytes(std::move(partial));
    WithoutGil([&] {
      const std::shared_lock lock(mutex_);
      if (!round_) return Over();
      if (!file_) return NotAnnounced();
      AGGREX_ASSIGN(Round::Part part, OpenPartial(*file_, *pipeline_, name, source));
      return round_->Add(std::move(part));
    });
  }

  nb::tuple Finish(const Cohort& cohort, const Files* files) {
    return FinishRound(pipeline_->type(), cohort, files, [&](Sink& sink) -> StatusOr<RoundResult> {
      const std::unique_ptr<Round> round = Detach();
      if (!round) return Over();
      AGGREX_ASSIGN(RoundResult result, round->Finish(sink));
      if (!cohort.inputs.empty()) {
        AGGREX_TRY(NoteAdapterGap(*pipeline_, options_, cohort.inputs, result));
      }
      return result;
    });
  }

  void Close() {
    const nb::gil_scoped_release released;
    Detach();
  }

 private:
  static Status Over() { return BadUsage("the round is over"); }
  static Status NotAnnounced() { return BadUsage("only a round from prepare() has messages"); }

  std::unique_ptr<Round> Detach() {
    const std::unique_lock lock(mutex_);
    return std::move(round_);
  }

  PipelinePtr pipeline_;
  RoundOptions options_;
  std::optional<RoundFile> file_;
  std::shared_mutex mutex_;
  std::unique_ptr<Round> round_;
};

RoundOptions MakeOptions(const Cohort& cohort, bool is_base, bool deltas,
                         std::optional<uint64_t> seed, bool skip, const SharedExecutor& executor) {
  RoundOptions options{.deltas = deltas,
                       .seed = seed,
                       .bad_clients = skip ? BadClients::kSkip : BadClients::kFail,
                       .executor = executor.executor,
                       .progress = CheckSignals};
  (is_base ? options.base : options.like) = cohort.reference;
  return options;
}

const bool kRoundBound = AddBinder([](nb::module_& module) {
  nb::class_<RoundOptions>(module, "Options")
      .def_rw("memory_budget", &RoundOptions::memory_budget)
      .def(nb::new_(&MakeOptions), nb::arg("cohort"), nb::arg("is_base"), nb::arg("deltas"),
           nb::arg("seed").none(), nb::arg("skip"), nb::arg("executor"));

  nb::class_<RoundResult>(module, "Outcome")
      .def_ro("state", &RoundResult::state, nb::rv_policy::copy)
      .def("json", [](const RoundResult& result) { return Text(ReportJson(result)); })
      .def("summary", [](const RoundResult& result) { return Text(Summary(result)); });

  nb::class_<SharedRound>(module, "Round")
      .def(nb::init<const BoundPipeline&, const State&, RoundOptions, bool>())
      .def("announcement", &SharedRound::Announcement)
      .def("add", &SharedRound::Add)
      .def("add_message", &SharedRound::AddMessage, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def("add_partial", &SharedRound::AddPartial)
      .def("finish", &SharedRound::Finish, nb::arg(), nb::arg().none())
      .def("close", &SharedRound::Close);
});

}  // namespace

nb::tuple FinishRound(const ValueType& type, const Cohort& cohort, const Files* files,
                      absl::FunctionRef<StatusOr<RoundResult>(Sink&)> finish) {
  JobFiles* claimed = files != nullptr ? &files->claimed() : nullptr;
  Output output;
  RoundResult result = WithoutGil([&]() -> StatusOr<RoundResult> {
    Sink* sink = nullptr;
    if (files != nullptr && !files->job.output.empty()) {
      AGGREX_ASSIGN(sink, claimed->CreateOutput(cohort.Plan(type)));
    } else {
      output.model = std::make_shared<MemoryModel>(type);
      sink = output.model.get();
    }
    AGGREX_ASSIGN(RoundResult done, finish(*sink));
    if (claimed != nullptr) AGGREX_TRY(claimed->Commit(done));
    return done;
  });
  return nb::make_tuple(output.model ? nb::cast(std::move(output)) : nb::none(), std::move(result));
}

}  // namespace aggrex::python
