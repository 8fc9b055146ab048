#include "core/pipeline.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/text.h"
#include "xxhash.h"

namespace aggrex {

const StageInfo* Pipeline::Any(bool Traits::* trait) const {
  const auto found =
      std::ranges::find_if(stages_, [&](const StageInfo& stage) { return stage.traits.*trait; });
  return found == stages_.end() ? nullptr : &*found;
}

bool Pipeline::All(bool Traits::* trait) const {
  return std::ranges::all_of(stages_, [&](const StageInfo& stage) { return stage.traits.*trait; });
}

std::vector<std::string> Pipeline::StageNames() const {
  std::vector<std::string> names;
  names.reserve(stages_.size());
  for (const StageInfo& stage : stages_)
    names.push_back(stage.spec.factory->name + (stage.traits.learns ? " (stateful)" : ""));
  return names;
}

uint64_t Pipeline::Layout() const {
  std::vector<int32_t> order;
  for (const Block& block : blocks_) {
    for (const Segment& segment : block.segments) {
      if (segment.offset == 0)
        order.insert(order.end(), {segment.tensor, static_cast<int>(block.role)});
    }
  }
  return XXH3_64bits(order.data(), order.size() * sizeof(int32_t));
}

State Pipeline::Initialize() const {
  Record record;
  process_->Initialize(record);
  return MakeState(0, std::move(record));
}

State Pipeline::MakeState(int64_t rounds, Record record) const {
  return {rounds, std::move(record), StageNames(), type_, Layout()};
}

Status Pipeline::CheckState(const State& state) const {
  if (const std::vector<std::string> names = StageNames(); state.stages != names) {
    return Failure("the state was written by another pipeline: its stages are ",
                   Quote(absl::StrJoin(state.stages, ", ")), ", and this one's are ",
                   Quote(absl::StrJoin(names, ", ")));
  }
  if (const auto difference = type_.DifferenceFrom(state.type, ValueType::Floats::kAnyPrecision)) {
    return Failure("the state was written for another model: ", *difference);
  }
  if (!state.record.arrays.empty() && state.layout != Layout()) {
    return Failure(
        "the state was written with other dtypes, routes or buffers, so its arrays do not line up "
        "with this model");
  }
  return OkStatus();
}

}  // namespace aggrex
