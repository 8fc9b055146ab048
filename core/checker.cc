#include "core/checker.h"

namespace aggrex {
namespace {

// `outer` stands before `inner`, at any distance.
Status CheckPair(const StageInfo& outer, const StageInfo& inner) {
  const std::string& first = outer.stage.label;
  const std::string& second = inner.stage.label;
  if (outer.traits.hides_clients && (inner.traits.needs_single_clients || inner.traits.cohort)) {
    return BadUsage(
        second, " must see single clients, and after ", first,
        " only their sum exists; put a per-client stage before it, and sum or mean after");
  }
  if (!inner.traits.hides_clients) return OkStatus();
  if (outer.traits.cohort) {
    return BadUsage(first, " compares clients at the server, which ", second,
                    " is there to prevent; write clip or zero instead, which act at each client");
  }
  if (outer.traits.keeps_client_state ||
      (outer.traits.encodes && outer.traits.needs_single_clients)) {
    return BadUsage(first, " is decoded client by client, and under ", second,
                    " the server has only their sum; write rotate, which all clients share, and "
                    "shorten messages with the secure sum's own precision");
  }
  return OkStatus();
}

// Noise is sized for the last bound before it.
Status CheckBound(const std::deque<StageInfo>& stages, const StageInfo& noise) {
  const StageInfo* raiser = nullptr;
  for (int i = noise.parent; i >= 0; i = stages[i].parent) {
    const StageInfo& stage = stages[i];
    if (stage.traits.bounds_norm) {
      if (!raiser) return OkStatus();
      return BadUsage(raiser->stage.label, " may raise the norm that ", stage.stage.label,
                      " bounds, so that bound does not reach the noise of ", noise.stage.label,
                      "; write the bound after it, or leave the clipping to ", noise.stage.label);
    }
    if (stage.traits.raises_norm || stage.traits.keeps_client_state) raiser = &stage;
  }
  if (noise.traits.bounds_norm) return OkStatus();
  return BadUsage(noise.stage.label,
                  " adds noise to a sum that one client can move without limit; write "
                  "clip(norm=...) directly before it");
}

Status CheckPrivacy(const Pipeline& pipeline, const StageInfo& noise) {
  const std::string& label = noise.stage.label;
  if (noise.tensors.size() != pipeline.type().size()) {
    return BadUsage(label, " covers only some tensors: the others would be released without its ",
                    "noise, or their norms would add up; write one ", label,
                    " for the whole model");
  }
  for (const StageInfo& stage : pipeline.stages()) {
    const std::string& other = stage.stage.label;
    if (stage.traits.cohort) {
      return BadUsage("under ", other, " one client moves the others, by more than the noise of ",
                      label, " is sized for; write ", label, " without it");
    }
    if (stage.traits.weighted) {
      return BadUsage(other, " divides by the clients' real count or weight, which the noise of ",
                      label, " does not cover; divide by a fixed count, as dp_mean does");
    }
    // A server step learns from the noisy result alone.
    if (stage.traits.learns && !stage.traits.adds_noise && !stage.traits.needs_base) {
      return BadUsage(other, " learns from the clients without noise, which the epsilon of ", label,
                      " does not cover; give it a fixed value, or write dp_mean(adaptive={...})");
    }
  }
  return CheckBound(pipeline.stages(), noise);
}

}  // namespace

Status CheckComposition(const Pipeline& pipeline) {
  const auto& stages = pipeline.stages();
  for (const StageInfo& inner : stages) {
    for (int outer = inner.parent; outer >= 0; outer = stages[outer].parent) {
      AGGREX_TRY(CheckPair(stages[outer], inner));
    }
    if (inner.traits.adds_noise) AGGREX_TRY(CheckPrivacy(pipeline, inner));
    if (!pipeline.options().groups.empty() && !inner.traits.takes_partial_clients) {
      return BadUsage(inner.stage.label, " needs every tensor from every client");
    }
  }
  return OkStatus();
}

}  // namespace aggrex
