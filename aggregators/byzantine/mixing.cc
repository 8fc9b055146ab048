// Pre-aggregators: nearest-neighbour mixing (Allouah et al., 2023) and bucketing (Karimireddy et
// al., 2022). Their means are made block by block, as the next stage reads them.
#include <algorithm>
#include <any>
#include <cstring>
#include <mutex>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "aggregators/byzantine/blocks.h"
#include "aggregators/byzantine/geometry.h"
#include "core/wrapper.h"
#include "kernels/convert.h"
#include "kernels/robust/mix.h"

namespace aggrex::byzantine {
namespace {

struct Mixture {
  std::vector<Client> clients;  // In id order.
  Figures figures;
};
using Mixer = std::function<StatusOr<Mixture>(RoundContext&, std::span<const Block>, Cohort)>;

// Feeds an accumulator the mixed clients, whoever it is offered.
class Substitute final : public Accumulator {
 public:
  Substitute(AccumulatorPtr inner, Cohort mixed) : inner_(std::move(inner)), mixed_(mixed) {}
  Status Accumulate(Cohort, Arena& scratch) override { return inner_->Accumulate(mixed_, scratch); }
  Status Report(Aggregate& out, Arena& scratch) override { return inner_->Report(out, scratch); }

 private:
  AccumulatorPtr inner_;
  Cohort mixed_;
};

class PreAggregator final : public Wrapper {
 public:
  PreAggregator(const Stage& stage, ProcessPtr inner, Mixer mixer)
      : Wrapper(stage, std::move(inner)), mixer_(std::move(mixer)) {}

  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    StatusOr<Mixture> made = mixer_(round, blocks(), clients);
    if (!made.ok()) return At(made.status(), stage().label);
    if (std::ranges::any_of(clients, &Client::rejected)) return OkStatus();
    std::any& slot = round.locals[stage().Key("mixture")];
    Mixture& mixture = slot.emplace<Mixture>(*std::move(made));
    return At(Wrapper::Admit(round, mixture.clients), "after ", stage().label);
  }

  // Counters go around: they take the median of the clients themselves.
  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    AccumulatorPtr inner = Wrapper::Zero(round, block, memory);
    if (!block.is_float()) return inner;
    return std::make_unique<Substitute>(std::move(inner), MixtureOf(round).clients);
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    findings.measurements[stage().label] = MixtureOf(round).figures;
    return Wrapper::Update(round, totals, findings);
  }

 private:
  const Mixture& MixtureOf(const RoundContext& round) const {
    return std::any_cast<const Mixture&>(round.locals.at(stage().Key("mixture")));
  }

  Mixer mixer_;
};

// Each mean takes in most of the cohort, so a worker's first read of a block makes all of them.
class Neighbourhoods {
 public:
  Neighbourhoods(Cohort cohort, std::span<const std::vector<int>> subsets)
      : cohort_(cohort.begin(), cohort.end()),
        count_(subsets.size()),
        means_(cohort.size(), subsets) {}

  View Read(size_t subset, const Block& block, Arena& scratch) {
    const DType dtype = WorkingType(block.dtype);
    const size_t bytes = block.size * Width(dtype), pitch = bytes + 64;
    Made& made = MadeBy(scratch);
    if (made.block != block.index) {
      const Arena::Scope scope(scratch);
      made.block = block.index;
      made.rows.resize(count_ * pitch);
      std::byte* workspace = scratch.Allocate<std::byte>(means_.workspace()).data();
      const std::span<std::byte*> out = scratch.Allocate<std::byte*>(count_);
      VisitRows(block, cohort_, scratch, [&](size_t offset, std::span<const View> rows) {
        for (size_t k = 0; k < count_; ++k) out[k] = &made.rows[k * pitch + offset * Width(dtype)];
        means_.Compute(rows, out, workspace);
        return true;  // Geometry::Measure has checked every value.
      });
    }
    void* copy = scratch.Allocate<std::byte>(bytes).data();
    return View{dtype, std::memcpy(copy, &made.rows[subset * pitch], bytes), block.size};
  }

 private:
  struct Made {
    int block = -1;
    std::vector<std::byte> rows;
  };
  // A scratch stands for its worker.
  Made& MadeBy(const Arena& scratch) {
    const std::lock_guard lock(mutex_);
    return made_[&scratch];
  }

  std::vector<Client> cohort_;
  size_t count_;
  kernels::SubsetMeans means_;
  std::mutex mutex_;
  std::map<const Arena*, Made> made_;
};

Mixture MixNeighbours(const Geometry& geometry, Cohort cohort, size_t attackers) {
  const size_t n = cohort.size();
  // Honest clients often have the same neighbours, whose mean is then made once.
  std::map<std::vector<int>, size_t> numbers;
  std::vector<std::vector<int>> subsets;
  std::vector<size_t> subset_of;
  std::vector<double> distances(n), uses(n);
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < n; ++j) distances[j] = j == i ? -1 : geometry.SquaredDistance(i, j);
    const auto [entry, fresh] = numbers.emplace(Lowest(distances, n - attackers), subsets.size());
    if (fresh) subsets.push_back(entry->first);
    subset_of.push_back(entry->second);
    for (int j : entry->first) ++uses[j];
  }
  const auto neighbourhoods = std::make_shared<Neighbourhoods>(cohort, subsets);
  Mixture mixture;
  for (size_t i = 0; i < n; ++i) {
    const auto read = [neighbourhoods, subset = subset_of[i]](const Block& block, Arena& scratch) {
      return neighbourhoods->Read(subset, block, scratch);
    };
    mixture.clients.emplace_back(cohort[i].id(), cohort[i].weight(), MakeValue(read));
  }
  mixture.figures = {{"byzantine", static_cast<int64_t>(attackers)},
                     {"scores", ById(cohort, uses)}};
  return mixture;
}

// The plain mean of `members`, named after them.
Client MeanOf(std::vector<Client> members) {
  std::ranges::sort(members, {}, &Client::id);
  std::string id = absl::StrJoin(
      members, "+", [](std::string* text, const Client& member) { text->append(member.id()); });
  double weight = 0;
  for (const Client& member : members) weight += member.weight();
  std::vector<int> all(members.size());
  std::iota(all.begin(), all.end(), 0);
  const auto read = [members, mean = kernels::SubsetMeans(all.size(), {&all, 1})](
                        const Block& block, Arena& scratch) {
    const DType dtype = WorkingType(block.dtype);
    const std::span<std::byte> out = scratch.Allocate<std::byte>(block.size * Width(dtype));
    const Arena::Scope scope(scratch);
    std::byte* workspace = scratch.Allocate<std::byte>(mean.workspace()).data();
    const auto average = [&](size_t offset, std::span<const View> rows) {
      std::byte* const to = &out[offset * Width(dtype)];
      mean.Compute(rows, {&to, 1}, workspace);
      return kernels::FindNonFinite({dtype, to, rows[0].size}) == rows[0].size;
    };
    if (!VisitRows(block, members, scratch, average)) std::ranges::fill(out, std::byte{0});
    return View{dtype, out.data(), block.size};
  };
  return {std::move(id), weight, MakeValue(read)};
}

Mixture FillBuckets(const RoundContext& round, const Stage& stage, Cohort cohort, size_t size) {
  std::vector<std::pair<uint64_t, size_t>> lots(cohort.size());
  for (size_t i = 0; i < cohort.size(); ++i) {
    lots[i] = {round.RandomKey(stage.label, cohort[i].id()), i};
  }
  std::ranges::sort(lots);
  Mixture mixture;
  for (size_t first = 0; first < lots.size(); first += size) {
    std::vector<Client> members;
    for (size_t i = first; i < std::min(first + size, lots.size()); ++i) {
      members.push_back(cohort[lots[i].second]);
    }
    mixture.clients.push_back(MeanOf(std::move(members)));
  }
  std::ranges::sort(mixture.clients, {}, &Client::id);
  mixture.figures = {{"buckets", IdsWhere(mixture.clients, [](size_t) { return true; })}};
  return mixture;
}

}  // namespace

ProcessPtr MakeNnm(const Stage& stage, ProcessPtr inner, std::optional<int> byzantine) {
  return std::make_unique<PreAggregator>(
      stage, std::move(inner),
      [=](RoundContext& round, std::span<const Block> blocks, Cohort cohort) -> StatusOr<Mixture> {
        AGGREX_ASSIGN(const size_t attackers, CountAttackers(byzantine, cohort.size(), 2, 1));
        AGGREX_ASSIGN(const Geometry geometry, Geometry::Measure(*round.executor, blocks, cohort));
        return MixNeighbours(geometry, cohort, attackers);
      });
}

ProcessPtr MakeBucket(const Stage& stage, ProcessPtr inner, size_t size) {
  return std::make_unique<PreAggregator>(
      stage, std::move(inner), [=](RoundContext& round, std::span<const Block>, Cohort cohort) {
        return FillBuckets(round, stage, cohort, size);
      });
}

}  // namespace aggrex::byzantine
