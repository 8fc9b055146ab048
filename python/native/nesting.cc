#include "python/native/nesting.h"

#include <algorithm>
#include <array>

#include "core/type.h"

namespace aggrex::python {
namespace {

// The name of a model that is one bare array.
constexpr std::string_view kRootName = "x";

// The test is slow, so the last few types that failed it are remembered.
bool IsMapping(nb::handle node) {
  static std::array<PyObject*, 4> others = {};
  static size_t oldest = 0;
  if (PyDict_Check(node.ptr())) return true;
  if (std::ranges::contains(others, node.type().ptr())) return false;
  if (nb::isinstance(node, nb::module_::import_("collections.abc").attr("Mapping"))) return true;
  Py_XDECREF(std::exchange(others[oldest++ % others.size()], node.type().inc_ref().ptr()));
  return false;
}

}  // namespace

StatusOr<nb::object> Nesting::Visit(nb::handle node, size_t depth) {
  if (depth > kMaxNesting) return BadInput("it is nested more than ", kMaxNesting, " deep");
  if (PyList_Check(node.ptr()) || PyTuple_Check(node.ptr())) return VisitSequence(node, depth);
  if (IsMapping(node)) return VisitMapping(node, depth);
  return leaf_(node, depth == 0 ? kRootName : path_);
}

StatusOr<nb::object> Nesting::Enter(std::string_view key, nb::handle child, size_t depth) {
  const size_t length = path_.size();
  if (depth > 0) path_ += '.';
  path_ += key;
  StatusOr<nb::object> result = Visit(nb::borrow(child), depth + 1);
  if (result.ok()) path_.resize(length);
  return result;
}

StatusOr<nb::object> Nesting::VisitSequence(nb::handle node, size_t depth) {
  nb::list children;
  size_t position = 0;
  for (const nb::handle child : node) {
    AGGREX_ASSIGN(const nb::object built, Enter(absl::AlphaNum(position++).Piece(), child, depth));
    if (rebuilds_) children.append(built);
  }
  if (!rebuilds_ || PyList_Check(node.ptr())) return children;
  // A named tuple stays one.
  const nb::object make = nb::getattr(node.type(), "_make", nb::none());
  return make.is_none() ? nb::tuple(children) : make(children);
}

StatusOr<nb::object> Nesting::VisitMapping(nb::handle node, size_t depth) {
  // A copy keeps a subclass and its attributes, such as the version marks of a state_dict.
  const bool copies = rebuilds_ && PyDict_Check(node.ptr()) && !PyDict_CheckExact(node.ptr());
  nb::object children = copies ? nb::module_::import_("copy").attr("copy")(node) : nb::dict();
  for (const nb::handle item : node.attr("items")()) {
    const nb::handle key = PyTuple_GetItem(item.ptr(), 0);
    if (!key) nb::raise_python_error();
    const nb::str word(key);
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(word.ptr(), &size);
    const nb::handle child = text ? PyTuple_GetItem(item.ptr(), 1) : nullptr;
    if (!child) nb::raise_python_error();
    AGGREX_ASSIGN(const nb::object built, Enter({text, static_cast<size_t>(size)}, child, depth));
    if (rebuilds_) children[key] = built;
  }
  return children;
}

}  // namespace aggrex::python
