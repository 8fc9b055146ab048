// Binds the making of partials.
#include "core/partial.h"

#include "core/cohort.h"
#include "python/native/round.h"

namespace aggrex::python {
namespace {

Status AddModels(const Cohort& models, Round& round) {
  const Pipeline& pipeline = *round.setup().pipeline;
  std::vector<Input> inputs = models.inputs;
  for (Input& input : inputs) {
    if (input.model.ok()) input.model = models.Conform(pipeline.type(), *input.model);
  }
  AGGREX_TRY(WeighByMetadata(pipeline, inputs));
  for (Input& input : inputs) AGGREX_TRY(round.Add(std::move(input)));
  return OkStatus();
}

// Folds `encoded`, which are messages and partials, and `models`, whose reference is the base.
nb::bytes Partial(nb::bytes announcement, const nb::list& encoded, const Cohort& models, bool skip,
                  const SharedExecutor& executor) {
  Registry& registry = Plugins();
  const ByteSourcePtr source = FromBytes(std::move(announcement));
  std::vector<NamedBytes> inputs;
  for (const nb::handle item : encoded)
    inputs.push_back({std::to_string(inputs.size()), FromBytes(nb::cast<nb::bytes>(item))});
  const RoundOptions options = {.base = models.reference,
                                .bad_clients = skip ? BadClients::kSkip : BadClients::kFail,
                                .executor = executor.executor,
                                .progress = CheckSignals};
  std::string partial;
  std::unique_ptr<ByteSink> sink;
  const auto open = [&]() -> StatusOr<ByteSink*> {
    partial.clear();
    sink = StringSink(partial);
    return sink.get();
  };
  WithoutGil([&] {
    const StatusOr<RoundFile> file = RoundFile::Read(source);
    AGGREX_TRY(At(file.status(), "the announcement"));
    AGGREX_ASSIGN(PipelinePtr pipeline, file->BuildPipeline(registry));
    AGGREX_ASSIGN(const auto round, StartPartial(*file, std::move(pipeline), options));
    AGGREX_TRY(AddMessagesAndPartials(*file, inputs, *round));
    AGGREX_TRY(AddModels(models, *round));
    return WritePartial(*file, *round, open).status();
  });
  return ToBytes(partial);
}

const bool kPartialBound = AddBinder([](nb::module_& module) {
  module.def("partial", &Partial);
  module.def("check_foldable",
             [](const BoundPipeline& bound) { Unwrap(CheckFoldable(*bound.pipeline)); });
});

}  // namespace
}  // namespace aggrex::python
