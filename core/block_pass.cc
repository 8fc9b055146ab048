#include "core/block_pass.h"

#include <algorithm>

#include "core/team.h"

namespace aggrex {
namespace {

// How many blocks are held while they wait to be sent or written in order: 21 MB of float32 sums.
constexpr size_t kWindow = 64;

std::span<const Block> WindowAt(std::span<const Block> blocks, size_t first) {
  blocks = blocks.subspan(std::min(first, blocks.size()));
  return blocks.first(std::min(kWindow, blocks.size()));
}

Status FirstError(std::span<const Status> statuses) {
  for (const Status& status : statuses) AGGREX_TRY(status);
  return OkStatus();
}

// Keeps the one block that is written to it.
class BlockCopy final : public Sink {
 public:
  BlockCopy(const Block& block, std::string& bytes) : block_(block), bytes_(bytes) {}
  Status Write(std::span<const Segment> /*segments*/, const std::byte* data) override {
    bytes_ = AsText({data, block_.size * Width(block_.dtype)});
    return OkStatus();
  }

 private:
  const Block& block_;
  std::string& bytes_;
};

}  // namespace

bool BlockPass::Spoiled() const { return std::ranges::any_of(clients, &Client::rejected); }

Accumulator& BlockPass::Start(const Block& block, Arena& memory, AccumulatorPtr& owner) const {
  if (!resident.empty()) return *resident[block.index];
  owner = setup.pipeline->process().Zero(setup.context, block, memory);
  return *owner;
}

Status BlockPass::Fold(const Block& block, Accumulator& total, Arena& scratch) const {
  for (const Round::Part& part : parts) {
    const Arena::Scope scope(scratch);
    const StatusOr<std::string_view> saved = part.read(block, scratch);
    AGGREX_TRY(At(saved.ok() ? total.Merge(*saved) : saved.status(), part.name));
  }
  if (clients.empty()) return OkStatus();
  const Arena::Scope scope(scratch);
  if (setup.pipeline->Any(&Traits::cohort)) return total.Accumulate(clients, scratch);
  const Process& process = setup.pipeline->process();
  return executor().Fold([&](Arena& memory) { return process.Zero(setup.context, block, memory); },
                         total, clients, scratch);
}

Status BlockPass::Emit(const Block& block, Accumulator& total, size_t counted, Sink& output,
                       Arena& scratch) const {
  Aggregate aggregate;
  if (block.is_float()) {
    aggregate.floats = scratch.Allocate<double>(block.size);
  } else {
    aggregate.integers = scratch.Allocate<Int128>(block.size);
  }
  const Status report = total.Report(aggregate, scratch);
  // NotFound says that nothing was contributed. Where clients may leave tensors out, the base's
  // then stay.
  if (absl::IsNotFound(report) && setup.options.base && !setup.pipeline->options().groups.empty()) {
    aggregate.unchanged = true;
  } else {
    AGGREX_TRY(report);
  }
  return setup.Emit(block, aggregate, counted, output, scratch);
}

Status BlockPass::FoldAndEmit(const Block& block, size_t counted, Sink& output, Arena& scratch,
                              Status& report) const {
  AccumulatorPtr owner;
  Accumulator& total = Start(block, scratch, owner);
  if (resident.empty() && parts.empty()) total.Expect(clients.size());
  AGGREX_TRY(Fold(block, total, scratch));
  if (!Spoiled()) report = Emit(block, total, counted, output, scratch);
  return OkStatus();
}

Status BlockPass::Accumulate(std::span<const AccumulatorPtr> totals) const {
  const std::span<const Block> blocks = setup.pipeline->blocks();
  return executor().ForEach(blocks.size(), [&](size_t i, Arena& scratch) {
    return Fold(blocks[i], *totals[i], scratch);
  });
}

Status BlockPass::Report(size_t counted, Sink& output) const {
  const std::span<const Block> blocks = setup.pipeline->blocks();
  std::vector<Status> reports(blocks.size());
  AGGREX_TRY(executor().ForEach(blocks.size(), [&](size_t i, Arena& scratch) {
    return FoldAndEmit(blocks[i], counted, output, scratch, reports[i]);
  }));
  return FirstError(reports);
}

StatusOr<std::vector<std::string>> BlockPass::SaveAll(std::span<Accumulator* const> totals) const {
  std::vector<std::string> saved(totals.size());
  AGGREX_TRY(executor().ForEach(totals.size(), [&](size_t i, Arena&) -> Status {
    AGGREX_ASSIGN(saved[i], totals[i]->Save());
    return OkStatus();
  }));
  return saved;
}

Status BlockPass::InWindows(Window use) const {
  Team* const team = setup.options.team;
  const std::span<const Block> blocks = setup.pipeline->blocks();
  Arena memory;
  for (size_t first = 0; first < blocks.size(); first += kWindow) {
    const std::span<const Block> window = WindowAt(blocks, first);
    const Arena::Scope scope(memory);
    std::vector<AccumulatorPtr> owners(window.size());
    std::vector<Accumulator*> totals(window.size());
    for (size_t i = 0; i < window.size(); ++i) totals[i] = &Start(window[i], memory, owners[i]);
    AGGREX_TRY(executor().ForEach(window.size(), [&](size_t i, Arena& scratch) {
      return Fold(window[i], *totals[i], scratch);
    }));
    AGGREX_ASSIGN(const int64_t spoiled, team ? team->Sum(Spoiled()) : Spoiled());
    if (spoiled > 0) continue;

    const auto save = [&]() -> StatusOr<std::string> {
      AGGREX_ASSIGN(const auto saved, SaveAll(totals));
      return Pack(saved);
    };
    const auto merge = [&](std::string_view packed) {
      const std::vector<std::string_view> saved = Unpack(packed);
      return executor().ForEach(totals.size(),
                                [&](size_t i, Arena&) { return totals[i]->Merge(saved[i]); });
    };
    if (team) AGGREX_TRY(team->Reduce(save, merge));
    if (!team || team->leads()) AGGREX_TRY(use(window, totals));
  }
  return OkStatus();
}

Status BlockPass::Save(Round::SaveSum save) const {
  return InWindows([&](std::span<const Block> window, std::span<Accumulator* const> totals) {
    AGGREX_ASSIGN(const auto saved, SaveAll(totals));
    for (size_t i = 0; i < window.size(); ++i) AGGREX_TRY(save(window[i], saved[i]));
    return OkStatus();
  });
}

Status BlockPass::ReportByClients(size_t counted, Sink& output) const {
  std::vector<Status> reports(setup.pipeline->blocks().size());
  AGGREX_TRY(InWindows([&](std::span<const Block> window, std::span<Accumulator* const> totals) {
    return executor().ForEach(window.size(), [&](size_t i, Arena& scratch) {
      reports[window[i].index] = Emit(window[i], *totals[i], counted, output, scratch);
      return OkStatus();
    });
  }));
  return FirstError(reports);
}

Status BlockPass::ReportByCoordinates(Sink& output) const {
  Team& team = *setup.options.team;
  const std::span<const Block> blocks = setup.pipeline->blocks();
  const auto share = [&](int rank) { return team.ShareOf(blocks.size(), rank).of(blocks); };
  std::vector<Status> reports(blocks.size());
  for (size_t first = 0; first < share(0).size(); first += kWindow) {
    const std::span<const Block> window = WindowAt(share(team.rank()), first);
    std::vector<std::string> results(window.size());
    AGGREX_TRY(executor().ForEach(window.size(), [&](size_t i, Arena& scratch) {
      BlockCopy copy(window[i], results[i]);
      return FoldAndEmit(window[i], clients.size(), team.leads() ? output : copy, scratch,
                         reports[window[i].index]);
    }));
    AGGREX_ASSIGN(const auto all, team.Gather(Pack(results)));
    if (!team.leads()) continue;
    AGGREX_TRY(executor().ForEach(team.size(), [&](size_t rank, Arena&) {
      const Block* block = WindowAt(share(rank), first).data();
      for (const std::string_view result : Unpack(all[rank])) {
        if (!result.empty()) AGGREX_TRY(output.Write(block->segments, AsBytes(result).data()));
        ++block;
      }
      return OkStatus();
    }));
  }
  return FirstError(reports);
}

}  // namespace aggrex
