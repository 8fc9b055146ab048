// Walks dicts, lists and tuples of arrays depth first, and names each array by its path.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "python/native/binding.h"

namespace aggrex::python {

// Needs the GIL. Exceptions of the caller's objects pass through.
class Nesting {
 public:
  using Leaf = absl::FunctionRef<StatusOr<nb::object>(nb::handle leaf, std::string_view name)>;

  // With `rebuilds`, Walk gives the same nesting, with what `leaf` gives in place of each leaf.
  Nesting(Leaf leaf, bool rebuilds) : leaf_(leaf), rebuilds_(rebuilds) {}

  StatusOr<nb::object> Walk(nb::handle root) { return Visit(root, 0); }
  // Where a walk stopped; empty at the root.
  const std::string& path() const { return path_; }

 private:
  StatusOr<nb::object> Visit(nb::handle node, size_t depth);
  StatusOr<nb::object> Enter(std::string_view key, nb::handle child, size_t depth);
  StatusOr<nb::object> VisitSequence(nb::handle node, size_t depth);
  StatusOr<nb::object> VisitMapping(nb::handle node, size_t depth);

  Leaf leaf_;
  bool rebuilds_;
  std::string path_;
};

}  // namespace aggrex::python
