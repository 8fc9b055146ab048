#include "core/checker.h"

namespace aggrex {
namespace {

// `outer` stands before `inner`, at any distance.
Status CheckPair(const StageInfo& outer, const StageInfo& inner) {
  if (outer.traits.hides_clients && (inner.traits.needs_single_clients || inner.traits.cohort)) {
    return BadUsage(
        inner.stage.label, " must see single clients, and after ", outer.stage.label,
        " only their sum exists; put a per-client stage before it, and sum or mean after");
  }
  return OkStatus();
}

}  // namespace

Status CheckComposition(const Pipeline& pipeline) {
  const auto& stages = pipeline.stages();
  for (const StageInfo& inner : stages) {
    for (int outer = inner.parent; outer >= 0; outer = stages[outer].parent) {
      AGGREX_TRY(CheckPair(stages[outer], inner));
    }
    if (!pipeline.options().groups.empty() && !inner.traits.takes_partial_clients) {
      return BadUsage(inner.stage.label, " needs every tensor from every client");
    }
  }
  return OkStatus();
}

}  // namespace aggrex
