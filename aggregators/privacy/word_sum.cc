#include "aggregators/privacy/word_sum.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/bytes.h"
#include "kernels/binned_sum.h"
#include "kernels/privacy/words.h"

namespace aggrex::privacy {
namespace {

class WordAccumulator final : public Accumulator {
 public:
  WordAccumulator(const WordStage& stage, const RoundContext& round, const Block& block,
                  Arena& memory)
      : stage_(stage),
        round_(round),
        block_(block),
        layout_(stage.LayoutOf(block)),
        low_(memory.Allocate<uint64_t>(layout_.size)) {
    std::ranges::fill(low_, 0);
  }

  Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
    const uint64_t room =
        layout_.wraps ? UINT64_MAX : UINT64_MAX / std::max<uint64_t>(layout_.largest, 1);
    for (const Client& client : clients) {
      const Arena::Scope scope(scratch);
      const std::span<uint64_t> words = scratch.Allocate<uint64_t>(low_.size());
      stage_.Encode(round_, block_, client, words, scratch);
      if (in_low_ == room) Spill();
      kernels::AddWords(words, low_.data());
      ++in_low_;
      ++clients_;
    }
    return OkStatus();
  }

  // The sums and then the count, as 128-bit numbers.
  StatusOr<std::string> Save() override {
    Spill();
    const Int128 count = clients_;
    return absl::StrCat(AsText(std::as_bytes(std::span(spilled_))),
                        AsText(std::as_bytes(std::span(&count, 1))));
  }

  Status Merge(std::string_view saved) override {
    std::vector<Int128> other(low_.size() + 1);
    if (saved.size() != other.size() * sizeof(Int128)) {
      return BadInput("a saved sum has the wrong length");
    }
    std::memcpy(other.data(), saved.data(), saved.size());
    const Uint128 count = other.back();
    if (count > kernels::kMaxTerms ||
        std::ranges::any_of(other, [&](Uint128 sum) { return sum > count << 64; })) {
      return BadInput("a saved sum is out of range");
    }
    spilled_.resize(low_.size());
    for (size_t i = 0; i < low_.size(); ++i) spilled_[i] += other[i];
    clients_ += count;
    return OkStatus();
  }

  Status Report(Aggregate& out, Arena& scratch) override {
    if (const UnmaskedSum* unmasked = UnmaskedSum::Of(round_)) {
      unmasked->server->ReadSum(block_.index, low_);
      clients_ = unmasked->clients;
    }
    return stage_.Decode(round_, block_, {low_, spilled_, clients_}, out, scratch);
  }

 private:
  void Spill() {
    spilled_.resize(low_.size());
    for (size_t i = 0; i < low_.size(); ++i) spilled_[i] += std::exchange(low_[i], 0);
    in_low_ = 0;
  }

  const WordStage& stage_;
  const RoundContext& round_;
  const Block& block_;
  const WordStage::Layout layout_;
  std::span<uint64_t> low_;
  std::vector<Int128> spilled_;
  uint64_t in_low_ = 0;
  int64_t clients_ = 0;
};

}  // namespace

int WordStage::SumBits(const Block& block, size_t clients) const {
  const Layout layout = LayoutOf(block);
  const Uint128 largest = Uint128{layout.largest} * (layout.wraps ? 1 : clients);
  const auto high = static_cast<uint64_t>(largest >> 64);
  return high ? 64 + std::bit_width(high) : std::bit_width(static_cast<uint64_t>(largest) | 1);
}

StatusOr<Run> WordStage::RunOf(const Block& block, size_t clients) const {
  const int bits = SumBits(block, clients);
  if (bits > 64) {
    return Failure("the sum of ", clients, " clients needs ", bits,
                   " bits, and a masked sum has 64: lower max_weight, precision or the bounds");
  }
  return Run{LayoutOf(block).size, bits};
}

AccumulatorPtr WordStage::MakeAccumulator(const RoundContext& round, const Block& block,
                                          Arena& memory) const {
  return std::make_unique<WordAccumulator>(*this, round, block, memory);
}

void WordStage::ReportMasking(const RoundContext& round, const Stage& stage, Findings& findings) {
  const bool masked = UnmaskedSum::Of(round) != nullptr;
  findings.measurements[stage.label]["masked"] = int64_t{masked};
  if (masked) return;
  findings.notes.push_back(absl::StrCat(
      stage.label, " ran on plain inputs, so it hides nothing from the process that read them."));
}

}  // namespace aggrex::privacy
