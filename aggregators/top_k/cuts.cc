// After Floyd and Rivest: a sample brackets the k-th magnitude, one pass counts what lies around
// the bracket and collects the few values inside it, and the answer is among those.
#include "aggregators/top_k/cuts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/executor.h"
#include "kernels/codecs/random.h"
#include "kernels/codecs/selection.h"

namespace aggrex {
namespace {

// One block's share of a tensor.
struct Part {
  const Block* block;
  size_t offset;
  size_t size;
  kernels::Bracket counts;
};

class Tensor {
 public:
  Tensor(std::vector<Part> parts, Codec::Reader read, Arena& scratch)
      : parts_(std::move(parts)), read_(read), scratch_(scratch) {}

  StatusOr<std::vector<Cut>> Keep(size_t keep, size_t size) {
    AGGREX_ASSIGN(const std::vector<float> sample, Sample(size));
    const double share = static_cast<double>(keep) / size, rank = share * sample.size();
    // Four standard deviations; the rare miss tries again, and at last with everything.
    for (double margin = 4 * std::sqrt(rank * (1 - share)) + 4;; margin *= 4) {
      upper_ = rank < margin ? std::numeric_limits<float>::infinity()
                             : kernels::MagnitudeAt(sample, rank - margin);
      lower_ = rank + margin >= sample.size() ? 0 : kernels::MagnitudeAt(sample, rank + margin);
      AGGREX_ASSIGN(const kernels::Bracket all, Count());
      if (keep <= all.above_upper || keep > all.from_lower) continue;
      if (keep <= all.from_upper) return Share(upper_, keep);
      if (keep > all.from_upper + all.inside) return Share(lower_, keep);
      return Share(kernels::MagnitudeAt(inside_, keep - all.from_upper - 1), keep);
    }
  }

 private:
  StatusOr<std::span<const float>> Read(const Part& part) {
    AGGREX_ASSIGN(const std::span<const float> values, read_(*part.block, scratch_));
    return values.subspan(part.offset, part.size);
  }

  // One value at random from each stride, so that no pattern in the tensor can mislead it.
  StatusOr<std::vector<float>> Sample(size_t size) {
    const size_t stride = std::clamp<size_t>(std::cbrt(size), 1, kBlockSize / 16);
    std::vector<float> sample;
    for (const Part& part : parts_) {
      const Arena::Scope scope(scratch_);
      AGGREX_ASSIGN(const std::span<const float> values, Read(part));
      for (size_t i = 0; i < values.size(); i += stride) {
        const size_t at = i + ((kernels::RandomWord(i, sample.size()) >> 32) * stride >> 32);
        if (at < values.size()) sample.push_back(values[at]);
      }
    }
    return sample;
  }

  StatusOr<kernels::Bracket> Count() {
    kernels::Bracket all;
    inside_.clear();
    for (Part& part : parts_) {
      const Arena::Scope scope(scratch_);
      AGGREX_ASSIGN(const std::span<const float> values, Read(part));
      float* inside = scratch_.Allocate<float>(values.size() + 16).data();
      part.counts = kernels::CountAround(values, lower_, upper_, inside);
      inside_.insert(inside_.end(), inside, inside + part.counts.inside);
      all.above_upper += part.counts.above_upper;
      all.from_upper += part.counts.from_upper;
      all.from_lower += part.counts.from_lower;
      all.inside += part.counts.inside;
    }
    return all;
  }

  // Gives each part its values above `magnitude`, and the earliest parts the ties.
  std::vector<Cut> Share(float magnitude, size_t keep) const {
    const float next = std::nextafter(magnitude, std::numeric_limits<float>::infinity());
    std::vector<Cut> cuts;
    std::vector<size_t> at_least;
    std::span<const float> inside = inside_;
    for (const auto& [block, offset, size, counts] : parts_) {
      const auto from = [&](float bound) {
        if (bound > upper_) return counts.above_upper;
        if (bound == lower_) return counts.from_lower;
        return counts.from_upper + kernels::CountAtLeast(inside.first(counts.inside), bound);
      };
      cuts.push_back({next, from(next)});
      at_least.push_back(from(magnitude));
      keep -= cuts.back().count;
      inside = inside.subspan(counts.inside);
    }
    for (size_t i = 0; i < cuts.size() && keep > 0; ++i) {
      const size_t ties = std::min(keep, at_least[i] - cuts[i].count);
      cuts[i] = {magnitude, cuts[i].count + ties};
      keep -= ties;
    }
    return cuts;
  }

  std::vector<Part> parts_;
  Codec::Reader read_;
  Arena& scratch_;
  float lower_ = 0;
  float upper_ = 0;
  std::vector<float> inside_;
};

}  // namespace

size_t KeptOf(double fraction, int64_t size) {
  // 0.07 * 100 is a hair above 7 in floating point.
  return std::ceil(fraction * size * (1 - 0x1p-50));
}

StatusOr<Cuts> FindCuts(double fraction, std::span<const Block* const> blocks, Codec::Reader read,
                        Executor& executor) {
  std::vector<std::pair<int, std::vector<Part>>> tensors;
  for (const Block* block : blocks) {
    size_t offset = 0;
    for (const Segment& segment : block->segments) {
      if (segment.size < block->model[segment.tensor].size()) {
        if (segment.offset == 0) tensors.emplace_back(segment.tensor, std::vector<Part>());
        tensors.back().second.push_back({block, offset, segment.size});
      }
      offset += segment.size;
    }
  }
  // The largest first, so that threads end together.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& t) { return t.second.size(); });

  std::vector<std::vector<Cut>> found(tensors.size());
  AGGREX_TRY(executor.ForEach(tensors.size(), [&](size_t i, Arena& scratch) -> Status {
    const auto& [tensor, parts] = tensors[i];
    const int64_t size = parts[0].block->model[tensor].size();
    AGGREX_ASSIGN(found[i], Tensor(parts, read, scratch).Keep(KeptOf(fraction, size), size));
    return OkStatus();
  }));
  Cuts cuts;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [tensor, parts] = tensors[i];
    for (size_t p = 0; p < parts.size(); ++p) cuts[{parts[p].block->index, tensor}] = found[i][p];
  }
  return cuts;
}

}  // namespace aggrex
