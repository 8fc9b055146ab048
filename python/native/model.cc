#include "python/native/model.h"

#include <algorithm>

#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"
#include "python/native/array.h"

namespace aggrex::python {
namespace {

// The name of a model that is one bare array.
constexpr std::string_view kRootName = "x";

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

bool IsInstance(nb::handle object, const char* module, const char* type) {
  return nb::isinstance(object, nb::module_::import_(module).attr(type));
}

// Flattens one nesting. Clients are nearly always laid out alike, so it compares each array with
// the last layout that it saw, and describes the arrays only if one differs.
class Walk {
 public:
  StatusOr<Model> Run(nb::handle root) {
    model_->arrays.reserve(expected_->order.size());
    try {
      AGGREX_TRY(Visit(root, 0));
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
      return Blame(BadInput(nb::str(error.value()).c_str()));
    }
    model_->layout = expected_;
    if (differs_ || model_->arrays.size() != expected_->order.size()) {
      Describe(model_->arrays.size());
      AGGREX_ASSIGN(const ValueType type, ValueType::Create(tensors_));
      Layout layout{type, {}};
      for (const TensorType& tensor : tensors_) layout.order.push_back(*type.Find(tensor.name));
      Last() = model_->layout = std::make_shared<const Layout>(std::move(layout));
    }
    const std::shared_ptr<const Layout> layout = model_->layout;
    model_->places.resize(layout->order.size());
    for (size_t i = 0; i < layout->order.size(); ++i) model_->places[layout->order[i]] = i;
    return Model{Share(std::move(model_)), {layout, &layout->order}};
  }

 private:
  // Guarded by the GIL.
  static std::shared_ptr<const Layout>& Last() {
    static auto last = std::make_shared<const Layout>();
    return last;
  }

  Status Blame(const Status& cause) const {
    return path_.empty() ? cause : At(cause, "tensor '", path_, "'");
  }

  // Fills tensors_ for the first `count` arrays, which were as expected.
  void Describe(size_t count) {
    if (std::exchange(differs_, true)) return;
    for (size_t i = 0; i < count; ++i) tensors_.push_back(expected_->type[expected_->order[i]]);
  }

  Status Leaf(nb::handle object, std::string_view name) {
    StatusOr<BorrowedArray> array = BorrowedArray::Of(object);
    if (!array.ok()) return Blame(array.status());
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

  template <typename Key>
  Status Enter(const Key& key, nb::handle child, size_t depth) {
    const size_t length = path_.size();
    absl::StrAppend(&path_, depth == 0 ? "" : ".", key);
    AGGREX_TRY(Visit(nb::borrow(child), depth + 1));
    path_.resize(length);
    return OkStatus();
  }

  // aggrex._arrays.Template walks in the same order.
  Status Visit(const nb::handle node, size_t depth) {
    if (depth > kMaxNesting) return BadInput("it is nested more than ", kMaxNesting, " deep");
    if (PyList_Check(node.ptr()) || PyTuple_Check(node.ptr())) {
      size_t position = 0;
      for (const nb::handle child : node) AGGREX_TRY(Enter(position++, child, depth));
      return OkStatus();
    }
    // What is known not to be a mapping is spared the test, which is slow.
    if (!node.type().is(leaf_type_)) {
      if (PyDict_Check(node.ptr()) || IsInstance(node, "collections.abc", "Mapping")) {
        for (const nb::handle item : node.attr("items")()) {
          const nb::str key(PyTuple_GetItem(item.ptr(), 0));
          Py_ssize_t size = 0;
          const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
          if (text == nullptr) nb::raise_python_error();
          AGGREX_TRY(Enter(std::string_view(text, size), PyTuple_GetItem(item.ptr(), 1), depth));
        }
        return OkStatus();
      }
      leaf_type_.dec_ref();
      leaf_type_ = node.type().inc_ref();
    }
    return Leaf(node, depth == 0 ? kRootName : path_);
  }

  static inline nb::handle leaf_type_;

  std::shared_ptr<const Layout> expected_ = Last();
  std::unique_ptr<ArrayModel> model_ = std::make_unique<ArrayModel>();
  std::string path_;
  bool differs_ = false;
  std::vector<TensorType> tensors_;
};

// The names of a nesting's arrays, in the order of the walk.
nb::list Names(nb::handle nesting) {
  const Model model = Unwrap(Walk().Run(nesting));
  nb::list names;
  for (const int tensor : *model.order) names.append(Text(model.checkpoint->type()[tensor].name));
  return names;
}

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

nb::dict Arrays(nb::handle_t<Output> self) {
  const MemoryModel& model = *nb::cast<const Output&>(self).model;
  nb::dict arrays;
  for (int tensor = 0; tensor < model.type().size(); ++tensor) {
    const TensorType& type = model.type()[tensor];
    arrays[Text(type.name)] = nb::make_tuple(
        NumpyView(type, self, model.Data(tensor) - model.Data(0)), DTypeName(type.dtype));
  }
  return arrays;
}

const bool kModelBound = AddBinder([](nb::module_& module) {
  nb::class_<ValueType>(module, "Type")
      .def(
          "__eq__", [](const ValueType& a, const ValueType& b) { return a == b; },
          nb::is_operator())
      .def_prop_ro("unnamed", &Unnamed)
      .def("__hash__", &ValueType::size)
      .def("__str__", [](const ValueType& type) { return Text(type.ToString()); });

  module.def("names", &Names);
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(ExportBytes)}, {}};
  nb::class_<Output>(module, "Output", nb::type_slots(kSlots)).def("arrays", &Arrays);
});

}  // namespace

StatusOr<Model> Model::Open(nb::handle source, ModelReader& reader) {
  if (PyExceptionInstance_Check(source.ptr())) return BadInput(nb::str(source).c_str());
  if (!IsPath(source)) return Walk().Run(source);
  const std::string path = PathOf(source);
  nb::gil_scoped_release released;
  const StatusOr<StoredModelPtr> stored = reader.Open(path);
  if (!stored.ok()) return At(stored.status(), path);
  return Model{*stored, nullptr};
}

}  // namespace aggrex::python
