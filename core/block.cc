#include "core/block.h"

#include "core/text.h"

namespace aggrex {

std::string Block::TensorAt(size_t i) const {
  const Segment* segment = segments.data();
  for (; segment != &segments.back() && i >= segment->size; ++segment) i -= segment->size;
  return absl::StrCat("tensor ", Quote(model[segment->tensor].name));
}

}  // namespace aggrex
