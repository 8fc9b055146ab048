// Binds both ends of a masked round.
#include <functional>

#include "core/masked_round.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/native/round.h"

namespace aggrex::python {
namespace {

std::string_view ViewOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// The GIL guards round_; each call keeps its own reference while it runs without.
class OpenMaskedRound {
 public:
  OpenMaskedRound(const BoundPipeline& bound, const State& state, const RoundOptions& options,
                  const std::vector<std::string>& clients)
      : pipeline_(bound.pipeline),
        round_(WithoutGil([&] { return MaskedRound::Start(pipeline_, state, options, clients); })) {
  }

  // Calls a method that gives a `Result`, or a value that converts to one.
  template <typename Result, typename Method, typename... Arguments>
  auto Call(Method method, const Arguments&... arguments) const {
    const std::shared_ptr<MaskedRound> round = Open();
    return WithoutGil([&]() -> Result { return std::invoke(method, *round, arguments...); });
  }

  nb::tuple Finish(const Cohort& cohort, const Files* files) {
    const std::shared_ptr<MaskedRound> round = Open();
    Close();
    return FinishRound(pipeline_->type(), cohort, files,
                       [&](Sink& sink) { return round->Finish(sink); });
  }

  void Close() { round_.reset(); }

 private:
  std::shared_ptr<MaskedRound> Open() const {
    if (!round_) Unwrap(BadUsage("the round is over"));
    return round_;
  }

  PipelinePtr pipeline_;
  std::shared_ptr<MaskedRound> round_;
};

MaskedClient* NewClient(size_t min_clients, const std::string& spec, const nb::bytes& saved) {
  Registry& registry = Plugins();
  const std::string_view secrets = ViewOf(saved);
  return WithoutGil([&] { return MaskedClient::Create(registry, {min_clients, spec}, secrets); })
      .release();
}

nb::bytes Respond(MaskedClient& client, const nb::bytes& request) {
  const std::string_view bytes = ViewOf(request);
  return ToBytes(WithoutGil([&] { return client.Respond(bytes); }));
}

nb::bytes Contribute(MaskedClient& client, const nb::bytes& request, nb::handle model,
                     std::optional<double> weight, const Cohort& base,
                     const SharedExecutor& executor) {
  const std::string_view bytes = ViewOf(request);
  ModelReader reader(Plugins(), {base.state_dict});
  const Model opened = Unwrap(Model::Open(model, reader));
  const RoundOptions options{
      .base = base.reference, .executor = executor.executor, .progress = CheckSignals};
  return ToBytes(WithoutGil([&]() -> StatusOr<std::string> {
    const Input input{.model = base.Conform(client.type(), opened.checkpoint), .weight = weight};
    AGGREX_ASSIGN(std::string reply, client.Respond(bytes, &input, options));
    AGGREX_TRY(reader.files().CheckUnchanged());
    return reply;
  }));
}

const bool kMaskedBound = AddBinder([](nb::module_& module) {
  using Self = const OpenMaskedRound&;
  nb::class_<OpenMaskedRound>(module, "MaskedRound")
      .def(nb::init<const BoundPipeline&, const State&, const RoundOptions&,
                    const std::vector<std::string>&>())
      .def("done", [](Self self) { return self.Call<StatusOr<bool>>(&MaskedRound::done); })
      .def("wants_inputs",
           [](Self self) { return self.Call<StatusOr<bool>>(&MaskedRound::wants_inputs); })
      .def("awaited",
           [](Self self) {
             return self.Call<StatusOr<std::vector<std::string>>>(&MaskedRound::Awaited);
           })
      .def("request",
           [](Self self, const std::string& client) {
             return ToBytes(self.Call<StatusOr<std::string>>(&MaskedRound::Request, client));
           })
      .def("receive",
           [](Self self, const std::string& client, const nb::bytes& reply) {
             self.Call<Status>(&MaskedRound::Receive, client, ViewOf(reply));
           })
      .def("advance", [](Self self) { self.Call<Status>(&MaskedRound::Advance); })
      .def("finish", &OpenMaskedRound::Finish, nb::arg(), nb::arg().none())
      .def("close", &OpenMaskedRound::Close);

  nb::class_<MaskedClient>(module, "MaskedClient")
      .def(nb::new_(&NewClient))
      .def("done", &MaskedClient::done)
      .def("wants_input", &MaskedClient::wants_input)
      .def("respond", &Respond)
      .def("contribute", &Contribute, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("save", [](const MaskedClient& client) { return ToBytes(client.Save()); });
});

}  // namespace
}  // namespace aggrex::python
