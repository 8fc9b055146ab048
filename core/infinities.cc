#include "core/infinities.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "core/bytes.h"
#include "core/team.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// Empty for the formats that have no infinity.
std::optional<uint64_t> InfinityBits(DType dtype, bool negative) {
  const uint64_t sign = uint64_t{negative} << (8 * Width(dtype) - 1);
  switch (dtype) {
    case DType::kF8E5M2:
      return sign | 0x7C;
    case DType::kF16:
      return sign | 0x7C00;
    case DType::kBF16:
      return sign | 0x7F80;
    case DType::kF32:
      return sign | 0x7F800000;
    case DType::kF64:
      return sign | uint64_t{0x7FF} << 52;
    default:
      return std::nullopt;
  }
}

// For one block: how many models hold it, and then, if any is not finite there, how many have plus
// and minus infinity at each position.
using Votes = std::vector<uint32_t>;

Votes CountVotes(const Block& block, std::span<const Client> models, Arena& scratch) {
  Votes votes(1);
  for (const Client& model : models) {
    const Arena::Scope scope(scratch);
    const View view = model.Read(block, scratch);
    votes[0] += view.size > 0;
    if (kernels::FindNonFinite(view) == view.size) continue;
    votes.resize(1 + 2 * block.size);
    const std::span<double> values = scratch.Allocate<double>(view.size);
    kernels::ToDouble(view, values.data());
    for (size_t i = 0; i < values.size(); ++i)
      votes[1 + 2 * i + (values[i] < 0)] += std::isinf(values[i]);
  }
  return votes;
}

std::vector<Infinities::Run> MajorityRuns(const Votes& votes) {
  std::vector<Infinities::Run> runs;
  for (size_t i = 0; i + 1 < votes.size(); ++i) {
    if (2 * votes[i + 1] <= votes[0]) continue;
    const bool negative = i % 2;
    if (runs.empty() || runs.back().offset + runs.back().size != i / 2 ||
        runs.back().negative != negative) {
      runs.push_back({static_cast<uint16_t>(i / 2), 0, negative});
    }
    ++runs.back().size;
  }
  return runs;
}

// Leaves every member with the whole team's votes.
Status AddUp(Team& team, std::vector<Votes>& blocks) {
  const auto save = [&] {
    std::vector<std::string> saved;
    saved.reserve(blocks.size());
    for (const Votes& votes : blocks) saved.emplace_back(AsText(std::as_bytes(std::span(votes))));
    return Pack(saved);
  };
  const auto merge = [&](std::string_view packed) {
    auto votes = blocks.begin();
    for (const std::string_view saved : Unpack(packed)) {
      Votes more(saved.size() / sizeof(uint32_t));
      std::ranges::copy(AsBytes(saved), std::as_writable_bytes(std::span(more)).begin());
      votes->resize(std::max(votes->size(), more.size()));
      std::ranges::transform(more, *votes, votes->begin(), std::plus());
      ++votes;
    }
    return OkStatus();
  };
  AGGREX_TRY(team.Reduce(save, merge));
  std::string total = save();
  AGGREX_TRY(team.Broadcast(total));
  blocks.assign(blocks.size(), {});
  return merge(total);
}

}  // namespace

StatusOr<Infinities> Infinities::Find(Executor& executor, std::span<const Block> blocks,
                                      std::span<const Client> models, Team* team) {
  Infinities found;
  std::mutex mutex;
  const auto decide = [&](size_t index, const Votes& votes) {
    std::vector<Run> runs = MajorityRuns(votes);
    const std::lock_guard lock(mutex);
    if (!runs.empty()) found.runs[blocks[index].index] = std::move(runs);
  };
  std::vector<Votes> undecided(team != nullptr ? blocks.size() : 0);
  AGGREX_TRY(executor.ForEach(blocks.size(), [&](size_t index, Arena& scratch) {
    if (!InfinityBits(blocks[index].dtype, false)) return OkStatus();
    Votes votes = CountVotes(blocks[index], models, scratch);
    if (team != nullptr) {
      undecided[index] = std::move(votes);
    } else {
      decide(index, votes);
    }
    return OkStatus();
  }));
  if (team != nullptr) AGGREX_TRY(AddUp(*team, undecided));
  for (size_t index = 0; index < undecided.size(); ++index) decide(index, undecided[index]);
  return found;
}

StatusOr<View> Infinities::Remove(const Block& block, View view, bool difference,
                                  Arena& scratch) const {
  const auto found = runs.find(block.index);
  if (found == runs.end() || view.size == 0) return view;
  const size_t width = Width(view.dtype);
  std::byte* copy = scratch.Allocate<std::byte>(view.bytes()).data();
  std::memcpy(copy, view.data, view.bytes());
  for (const Run& run : found->second) {
    const std::optional<uint64_t> expected = InfinityBits(view.dtype, run.negative);
    for (size_t i = run.offset; i < run.offset + run.size; ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, copy + i * width, width);
      if (bits == expected) {
        std::memset(copy + i * width, 0, width);
      } else if (!difference && kernels::FindNonFinite(view.Slice(i, 1)) == 1) {
        return BadInput(block.TensorAt(i),
                        " is finite where the reference model holds an infinity");
      }
    }
  }
  view.data = copy;
  return view;
}

void Infinities::Restore(const Block& block, std::byte* data) const {
  const auto found = runs.find(block.index);
  if (found == runs.end()) return;
  const size_t width = Width(block.dtype);
  for (const Run& run : found->second) {
    const uint64_t bits = InfinityBits(block.dtype, run.negative).value_or(0);
    for (size_t i = run.offset; i < run.offset + run.size; ++i)
      std::memcpy(data + i * width, &bits, width);
  }
}

}  // namespace aggrex
