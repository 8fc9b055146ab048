// Stages as an outside plugin might write them, knowing nothing of ranks, and one that kills a
// rank.
#include <algorithm>
#include <csignal>

#include "core/executor.h"
#include "core/plugin.h"
#include "core/wrapper.h"
#include "google/protobuf/empty.pb.h"

namespace aggrex {
namespace {

// The largest value of each coordinate. It keeps each block's first result in an array of its own
// layout, and takes a survey and notes side values.
class Largest final : public Process {
 public:
  explicit Largest(Builder& builder) : blocks_(builder.MakeBlocks()), wins_(builder.AddSide()) {}

  std::span<const Block> blocks() const override { return blocks_; }

  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    round.next_state.arrays["firsts"] = Array::Uninitialized(DType::kF64, blocks_.size());
    const auto pass = [&](const Block& block, Statistic& part, Arena& scratch) {
      for (const Client& client : clients) {
        for (const double value : client.ReadDoubles(block, scratch)) {
          part.sums[0] += value;
          part.maxima[0] = std::max(part.maxima[0], value);
        }
      }
      return OkStatus();
    };
    AGGREX_ASSIGN(const Statistic all, round.executor->Survey(blocks_, 1, 1, pass));
    round.next_state.numbers = {{"sum", all.sums[0]}, {"largest", all.maxima[0]}};
    return OkStatus();
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena&) const override {
    const std::span<double> firsts = round.next_state.arrays.at("firsts").as<double>();
    return std::make_unique<OfBlock>(block, wins_, firsts[firsts.size() - 1 - block.index]);
  }

  Status Update(RoundContext&, const Totals& totals, Findings& findings) const override {
    findings.measurements["largest"]["wins"] = totals[wins_];
    return OkStatus();
  }

 private:
  struct OfBlock final : Accumulator {
    OfBlock(const Block& block, Side wins, double& first)
        : block(block), wins(wins), first(first) {}

    Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
      values.assign(block.size, -1e30);
      for (const Client& client : clients) {
        const std::span<const double> own = client.ReadDoubles(block, scratch);
        client.Note(wins, own[0] > values[0]);
        std::ranges::transform(values, own, values.begin(), std::ranges::max);
      }
      return OkStatus();
    }
    Status Report(Aggregate& out, Arena&) override {
      std::ranges::copy(values, out.floats.begin());
      first = values[0];
      return OkStatus();
    }

    const Block& block;
    Side wins;
    double& first;
    std::vector<double> values;
  };

  std::span<const Block> blocks_;
  Side wins_;
};

// Kills the process that reads the last block of the client "fatal".
class Fatal final : public Wrapper {
 public:
  using Wrapper::Wrapper;

  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    for (Client& client : clients) {
      if (client.id() != "fatal") continue;
      client.set_value(MakeValue([this, value = client.value()](const Block& block, Arena& memory) {
        if (block.index == blocks().back().index) std::raise(SIGKILL);
        return value->Read(block, memory);
      }));
    }
    return Wrapper::Work(round, clients);
  }
};

StatusOr<ProcessPtr> MakeLargest(const google::protobuf::Empty&, Builder& builder) {
  AGGREX_TRY(builder.Declare({.learns = true, .cohort = true}));
  return std::make_unique<Largest>(builder);
}

StatusOr<ProcessPtr> MakeFatal(const google::protobuf::Empty&, Builder& builder) {
  AGGREX_TRY(builder.Declare({}));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  return std::make_unique<Fatal>(builder.stage(), std::move(inner));
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("largest fatal", registrar) {
  registrar.AddStage(aggrex::Kind::kReducer, "largest", "For tests", aggrex::MakeLargest);
  registrar.AddStage(aggrex::Kind::kWrapper, "fatal", "For tests", aggrex::MakeFatal);
}
