// Models as Python gives and gets them.
#pragma once

#include <memory>

#include "core/checkpoint.h"
#include "core/format.h"
#include "python/native/binding.h"

namespace aggrex::python {

// A path that has been opened, or a nesting of arrays that is read in place.
struct Model {
  // `source` is a path, a nesting, or an exception that says why a client has no model.
  // Whatever is wrong with it is BadInput. Needs the GIL.
  static StatusOr<Model> Open(nb::handle source, ModelReader& reader);

  CheckpointPtr checkpoint;
  bool in_memory = false;  // It is a nesting.
};

// New tensors, which Python gets without a copy.
struct Output {
  std::shared_ptr<MemoryModel> model;
};

}  // namespace aggrex::python
