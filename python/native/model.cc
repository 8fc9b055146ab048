#include "python/native/model.h"

#include <algorithm>

#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"
#include "python/native/array.h"
#include "python/native/nesting.h"

namespace aggrex::python {
namespace {

struct Layout {
  ValueType type;
  std::vector<int> order;
};

class ArrayModel final : public Checkpoint {
 public:
  const ValueType& type() const override { return layout->type; }
  const std::byte* Data(int tensor) const override { return At(tensor).dense(); }
  Status Read(std::span<const Segment> segments, std::byte* out) const override {
    for (const Segment& segment : segments) {
      At(segment.tensor).Read(segment.offset, segment.size, out);
      out += segment.size * Width(At(segment.tensor).dtype());
    }
    return OkStatus();
  }

  std::shared_ptr<const Layout> layout;
  std::vector<BorrowedArray> arrays;  // In the order of the walk.
  std::vector<int> places;            // In `arrays`, by tensor.

 private:
  const BorrowedArray& At(int tensor) const { return arrays[places[tensor]]; }
};

// Flattens one nesting. Clients are nearly always laid out alike, so it compares each array with
// the last layout that it saw, and describes the arrays only if one differs.
class Walk {
 public:
  explicit Walk(nb::handle root) : root_(root) {}

  StatusOr<Model> Run() {
    model_->arrays.reserve(expected_->order.size());
    const auto leaf = [this](nb::handle array, std::string_view name) -> StatusOr<nb::object> {
      AGGREX_TRY(Leaf(array, name));
      return nb::object();
    };
    Nesting nesting(leaf, /*rebuilds=*/false);
    try {
      AGGREX_TRY(nesting.Walk(root_).status());
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
      return Blame(BadInput(nb::str(error.value()).c_str()), nesting.path());
    }
    model_->layout = expected_;
    if (differs_ || model_->arrays.size() != expected_->order.size()) {
      Describe(model_->arrays.size());
      AGGREX_ASSIGN(const ValueType type, ValueType::Create(tensors_));
      Layout layout{type, {}};
      for (const TensorType& tensor : tensors_) layout.order.push_back(*type.Find(tensor.name));
      Last() = model_->layout = std::make_shared<const Layout>(std::move(layout));
    }
    const std::vector<int>& order = model_->layout->order;
    model_->places.resize(order.size());
    for (size_t i = 0; i < order.size(); ++i) model_->places[order[i]] = i;
    return Model{Share(std::move(model_)), /*in_memory=*/true};
  }

 private:
  // Guarded by the GIL.
  static std::shared_ptr<const Layout>& Last() {
    static auto last = std::make_shared<const Layout>();
    return last;
  }

  static Status Blame(const Status& cause, std::string_view path) {
    return path.empty() ? cause : At(cause, "tensor '", path, "'");
  }

  // Fills tensors_ for the first `count` arrays, which were as expected.
  void Describe(size_t count) {
    if (std::exchange(differs_, true)) return;
    for (size_t i = 0; i < count; ++i) tensors_.push_back(expected_->type[expected_->order[i]]);
  }

  Status Leaf(nb::handle object, std::string_view name) {
    StatusOr<BorrowedArray> array = BorrowedArray::Of(object);
    if (!array.ok()) return Blame(array.status(), root_.is(object) ? "" : name);
    const size_t place = model_->arrays.size();
    if (place == kMaxTensors) return BadInput("it has more than ", kMaxTensors, " tensors");
    const auto expected = [&] {
      const TensorType& tensor = expected_->type[expected_->order[place]];
      return tensor.name == name && tensor.dtype == array->dtype() &&
             std::ranges::equal(tensor.shape, array->shape());
    };
    if (differs_ || place >= expected_->order.size() || !expected()) {
      Describe(place);
      tensors_.push_back(
          {std::string(name), array->dtype(), {array->shape().begin(), array->shape().end()}});
    }
    model_->arrays.push_back(*std::move(array));
    return OkStatus();
  }

  nb::handle root_;
  std::shared_ptr<const Layout> expected_ = Last();
  std::unique_ptr<ArrayModel> model_ = std::make_unique<ArrayModel>();
  bool differs_ = false;
  std::vector<TensorType> tensors_;
};

// Whether it is several arrays that are known only by their positions.
bool Unnamed(const ValueType& type) {
  return type.size() > 1 && std::ranges::all_of(type.tensors(), [](const TensorType& tensor) {
           return tensor.name.find_first_not_of("0123456789.") == std::string::npos;
         });
}

// The buffer protocol of an Output, whose tensors lie in order in one allocation.
int ExportBytes(PyObject* self, Py_buffer* view, int flags) {
  const MemoryModel& model = *nb::inst_ptr<Output>(self)->model;
  const int last = model.type().size() - 1;
  std::byte* start = last < 0 ? nullptr : model.Tensor<std::byte>(0).data();
  const int64_t size = last < 0 ? 0 : model.Data(last) - start + model.type()[last].bytes();
  return PyBuffer_FillInfo(view, self, start, size, /*readonly=*/0, flags);
}

// Hands one of an Output's tensors to `convert`, as a NumPy array with the name of its dtype.
nb::object Converted(nb::handle_t<Output> self, int tensor, nb::handle convert) {
  const MemoryModel& model = *nb::inst_ptr<Output>(self)->model;
  const TensorType& type = model.type()[tensor];
  return convert(NumpyView(type, self, model.Data(tensor) - model.Data(0)), DTypeName(type.dtype));
}

nb::dict Arrays(nb::handle_t<Output> self, nb::handle convert) {
  const ValueType& type = nb::inst_ptr<Output>(self)->model->type();
  nb::dict arrays;
  for (int tensor = 0; tensor < type.size(); ++tensor) {
    arrays[Text(type[tensor].name)] = Converted(self, tensor, convert);
  }
  return arrays;
}

nb::object Fill(nb::handle_t<Output> self, nb::handle converters) {
  const auto leaf = [&](nb::handle convert, std::string_view name) -> StatusOr<nb::object> {
    const std::optional<int> tensor = nb::inst_ptr<Output>(self)->model->type().Find(name);
    if (!tensor) return BadUsage("the result has no tensor '", name, "'");
    return Converted(self, *tensor, convert);
  };
  return Unwrap(Nesting(leaf, /*rebuilds=*/true).Walk(converters));
}

nb::object MapLeaves(nb::handle nesting, nb::handle function) {
  const auto leaf = [&](nb::handle array, std::string_view) { return function(array); };
  return Unwrap(Nesting(leaf, /*rebuilds=*/true).Walk(nesting));
}

const bool kModelBound = AddBinder([](nb::module_& module) {
  nb::class_<ValueType>(module, "Type")
      .def(
          "__eq__", [](const ValueType& a, const ValueType& b) { return a == b; },
          nb::is_operator())
      .def_prop_ro("unnamed", &Unnamed)
      .def("__hash__", &ValueType::size)
      .def("__str__", [](const ValueType& type) { return Text(type.ToString()); });

  module.def("map_leaves", &MapLeaves);
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(ExportBytes)}, {}};
  nb::class_<Output>(module, "Output", nb::type_slots(kSlots))
      .def("arrays", &Arrays)
      .def("fill", &Fill);
});

}  // namespace

StatusOr<Model> Model::Open(nb::handle source, ModelReader& reader) {
  if (PyExceptionInstance_Check(source.ptr())) return BadInput(nb::str(source).c_str());
  if (!IsPath(source)) return Walk(source).Run();
  const std::string path = PathOf(source);
  nb::gil_scoped_release released;
  const StatusOr<StoredModelPtr> stored = reader.Open(path);
  if (!stored.ok()) return At(stored.status(), path);
  return Model{*stored};
}

}  // namespace aggrex::python
