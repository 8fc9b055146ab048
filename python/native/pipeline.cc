// Binds what outlasts a round: pipelines, executors and state.
#include <algorithm>

#include "core/file.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/native/round.h"

namespace aggrex::python {
namespace {

BoundPipeline Build(const std::string& spec, const ValueType& type,
                    std::vector<std::string> buffers, std::vector<int> groups) {
  Registry& registry = Plugins();
  return {WithoutGil([&]() -> StatusOr<PipelinePtr> {
    AGGREX_ASSIGN(Spec parsed, LoadSpec(registry, spec));
    return Pipeline::Build(registry, std::move(parsed), type,
                           {std::move(buffers), std::move(groups)});
  })};
}

template <bool Traits::* kTrait>
bool Any(const BoundPipeline& bound) {
  return bound.pipeline->Any(kTrait) != nullptr;
}

// Whether it matters to the pipeline which tensors are running statistics.
bool SparesBuffers(const BoundPipeline& bound) {
  return std::ranges::any_of(bound.pipeline->stages(), [](const StageInfo& stage) {
    const Kind kind = stage.spec.factory->kind;
    return kind == Kind::kCodec || kind == Kind::kServerStep || stage.traits.adds_noise;
  });
}

nb::bytes StateBytes(const State& state) {
  std::string bytes;
  WithoutGil([&] { return state.Write(*StringSink(bytes)); });
  return ToBytes(bytes);
}

State StateOf(nb::bytes bytes) {
  const ByteSourcePtr source = FromBytes(std::move(bytes));
  return WithoutGil([&] { return State::Read(source); });
}

void SaveState(const State& state, nb::handle where) {
  const std::string path = PathOf(where);
  WithoutGil([&] {
    AGGREX_ASSIGN(const auto file, NewFile::Create(path));
    AGGREX_TRY(state.Write(*file));
    return file->Commit();
  });
}

State LoadState(nb::handle where) {
  const std::string path = PathOf(where);
  return WithoutGil([&]() -> StatusOr<State> {
    StatusOr<ByteSourcePtr> file = OpenFile(path);
    StatusOr<State> state = file.ok() ? State::Read(*std::move(file)) : file.status();
    AGGREX_TRY(At(state.status(), path));
    return state;
  });
}

const bool kPipelineBound = AddBinder([](nb::module_& module) {
  nb::class_<State>(module, "State", "What the server carries from round to round. Immutable.")
      .def_ro("rounds", &State::rounds, "How many rounds have succeeded.")
      .def("save", &SaveState, nb::arg("path"), "Writes the file that `--state` takes.")
      .def_static("load", &LoadState, nb::arg("path"))
      .def("__bytes__", &StateBytes)
      .def_static("from_bytes", &StateOf, nb::arg("data"))
      .def("__getstate__", &StateBytes)
      .def("__setstate__",
           [](State& state, nb::bytes bytes) { new (&state) State(StateOf(std::move(bytes))); });

  nb::class_<BoundPipeline>(module, "Pipeline")
      .def(nb::new_(&Build))
      .def("initialize", [](const BoundPipeline& bound) { return bound.pipeline->Initialize(); })
      .def_prop_ro("spares_buffers", &SparesBuffers)
      .def_prop_ro("encodes", &Any<&Traits::encodes>)
      .def_prop_ro("interactive", &Any<&Traits::interactive>)
      .def_prop_ro("learns", &Any<&Traits::learns>)
      .def_prop_ro("needs_base", &Any<&Traits::needs_base>)
      .def_prop_ro("needs_ledger", &Any<&Traits::needs_ledger>)
      .def_prop_ro("weighted", &Any<&Traits::weighted>);

  nb::class_<SharedExecutor>(module, "Executor").def(nb::new_([](const std::string& text) {
    return SharedExecutor{Unwrap(MakeExecutor(Plugins(), text))};
  }));

  module.def("normalize_spec", [](const std::string& spec) {
    return Text(Unwrap(LoadSpec(Plugins(), spec)).ToString());
  });
  module.attr("default_executor") = std::string(kDefaultExecutor);
});

}  // namespace
}  // namespace aggrex::python
