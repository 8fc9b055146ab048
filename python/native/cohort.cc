// Binds what a round reads: its files and its clients.
#include "core/cohort.h"

#include "core/job_lists.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/native/round.h"

namespace aggrex::python {
namespace {

std::string PathOrNothing(nb::handle source) { return IsPath(source) ? PathOf(source) : ""; }

// Null if the round names no file. Of the arguments, those that are not paths are left aside.
std::unique_ptr<Files> Claim(const nb::list& clients, nb::handle base, nb::handle state,
                             nb::handle output, nb::handle report, std::string state_dict) {
  auto files = std::make_unique<Files>();
  Job& job = files->job;
  for (const nb::handle client : clients) {
    if (IsPath(client)) job.inputs.push_back(PathOf(client));
  }
  job.base = PathOrNothing(base);
  if (!nb::isinstance<State>(state)) job.state = PathOrNothing(state);
  if (!output.is_none()) job.output = PathOf(output);
  if (!report.is_none()) job.report = PathOf(report);
  if (job.inputs.empty() && (job.base + job.state + job.output + job.report).empty()) {
    return nullptr;
  }
  job.state_dict = std::move(state_dict);
  Registry& registry = Plugins();
  files->held = WithoutGil([&] { return JobFiles::Claim(registry, job); });
  return files;
}

using Ids = std::optional<std::vector<std::string>>;
using Weights = std::optional<std::vector<double>>;

// Opens through the round's files if it has any, so that they notice an input that changes.
StatusOr<Model> Open(nb::handle source, const Files* files, const std::string& state_dict) {
  if (files != nullptr) return Model::Open(source, files->claimed().reader());
  ModelReader reader(Plugins(), {state_dict});
  return Model::Open(source, reader);
}

void CheckCount(size_t count, const char* what, size_t clients) {
  if (count != clients)
    Unwrap(BadUsage("there are ", count, " ", what, " for ", clients, " clients"));
}

void OpenClients(Cohort& cohort, const nb::list& clients, const Ids& ids, const Weights& weights,
                 const Files* files) {
  const size_t count = clients.size();
  if (ids) CheckCount(ids->size(), "ids", count);
  if (weights) CheckCount(weights->size(), "weights", count);
  cohort.inputs.resize(count);
  cohort.in_memory.resize(count);
  for (size_t i = 0; i < count; ++i) {
    Input& input = cohort.inputs[i];
    input.id = ids ? (*ids)[i] : std::to_string(i);
    if (weights) input.weight = (*weights)[i];
    StatusOr<Model> model = Open(nb::object(clients[i]), files, cohort.state_dict);
    if (model.ok()) {
      input.model = std::move(model->checkpoint);
      cohort.in_memory[i] = model->in_memory;
      cohort.has_files |= !cohort.in_memory[i];
    } else {
      input.model = model.status();
    }
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  }
}

Cohort Gather(const nb::list& clients, const Ids& ids, const Weights& weights, nb::handle reference,
              const Files* files, const std::string& state_dict) {
  Cohort cohort{.state_dict = state_dict};
  bool stored = false;
  if (!reference.is_none()) {
    StatusOr<Model> model = Open(reference, files, state_dict);
    Unwrap(At(model.status(), "the reference model"));
    cohort.reference = std::move(model->checkpoint);
    stored = !model->in_memory;
  }
  OpenClients(cohort, clients, ids, weights, files);
  if (stored || cohort.has_files) {
    cohort.reconciled = std::make_shared<const Reconciled>(
        WithoutGil([&] { return Reconcile(cohort.reference, cohort.inputs); }));
  }
  return cohort;
}

// Other clients for the reference of `first`, once the pipeline's type is fixed.
Cohort Later(const Cohort& first, const nb::list& clients, const Ids& ids, const Weights& weights,
             const Files* files, const BoundPipeline& bound) {
  Cohort cohort{
      .state_dict = first.state_dict, .reference = first.reference, .reconciled = first.reconciled};
  OpenClients(cohort, clients, ids, weights, files);
  if (!cohort.has_files) return cohort;
  const nb::gil_scoped_release released;
  for (Input& input : cohort.inputs) {
    if (input.model.ok()) input.model = cohort.Conform(bound.pipeline->type(), *input.model);
  }
  return cohort;
}

void SetStartRounds(Cohort& cohort, const std::vector<int64_t>& rounds) {
  CheckCount(rounds.size(), "start rounds", cohort.inputs.size());
  for (size_t i = 0; i < rounds.size(); ++i) cohort.inputs[i].start_round = rounds[i];
}

void CopyReference(Cohort& cohort) {
  cohort.reference = WithoutGil([&] { return MemoryModel::CopyOf(*cohort.reference); });
}

ValueType TypeOf(const Cohort& cohort, bool partial) {
  if (cohort.reference) return cohort.reference->type();
  return Unwrap(partial ? UnionType(cohort.inputs) : MajorityType(cohort.inputs));
}

// The first client in memory that has the pipeline's tensors, whose nesting the result takes.
std::optional<size_t> FirstWhole(const Cohort& cohort, const BoundPipeline& bound) {
  for (size_t i = 0; i < cohort.inputs.size(); ++i) {
    const StatusOr<CheckpointPtr>& model = cohort.inputs[i].model;
    if (cohort.in_memory[i] && model.ok() &&
        !(*model)->type().DifferenceFrom(bound.pipeline->type(),
                                         ValueType::Floats::kAnyPrecision)) {
      return i;
    }
  }
  return std::nullopt;
}

// For a result that has no nesting to follow: each stored name, with the tensor that it holds.
nb::list StoredNames(const Cohort& cohort, const BoundPipeline& bound) {
  const ValueType& type = bound.pipeline->type();
  const OutputPlan plan = cohort.Plan(type);
  nb::list names;
  for (const OutputPlan::Entry& entry : plan.entries) {
    names.append(nb::make_tuple(Text(entry.name), Text(type[entry.tensor].name)));
  }
  return names;
}

std::vector<double> WeightsIn(nb::handle source, const nb::list& clients,
                              const std::vector<std::string>& ids) {
  CheckCount(ids.size(), "ids", clients.size());
  std::vector<std::string> paths = ids;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (const nb::object client = clients[i]; IsPath(client)) paths[i] = PathOf(client);
  }
  return Unwrap(ParseWeights(PathOf(source), paths, ids));
}

const bool kCohortBound = AddBinder([](nb::module_& module) {
  nb::class_<Files>(module, "Files")
      .def("read_state",
           [](const Files& files, const BoundPipeline& bound) {
             JobFiles& claimed = files.claimed();
             return WithoutGil([&] { return claimed.ReadState(*bound.pipeline); });
           })
      .def("close", [](Files& files) { files.held.reset(); });
  module.def(
      "claim",
      [](const nb::list& clients, nb::handle base, nb::handle state, nb::handle output,
         nb::handle report, std::string state_dict) {
        return Claim(clients, base, state, output, report, std::move(state_dict)).release();
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());

  module.def("parse_weights", &WeightsIn);
  nb::class_<Cohort>(module, "Cohort")
      .def(nb::new_(&Gather), nb::arg("clients"), nb::arg("ids").none(), nb::arg("weights").none(),
           nb::arg("reference").none(), nb::arg("files").none(), nb::arg("state_dict"))
      .def("later", &Later, nb::arg("clients"), nb::arg("ids").none(), nb::arg("weights").none(),
           nb::arg("files").none(), nb::arg("pipeline"))
      .def("set_start_rounds", &SetStartRounds)
      .def("copy_reference", &CopyReference)
      .def("type", &TypeOf)
      .def("groups", [](const Cohort& cohort,
                        const ValueType& type) { return HolderGroups(type, cohort.inputs); })
      .def("first_whole", &FirstWhole)
      .def("stored_names", &StoredNames);
});

}  // namespace

JobFiles& Files::claimed() const {
  if (!held) Unwrap(BadUsage("the round is over"));
  return *held;
}

}  // namespace aggrex::python
