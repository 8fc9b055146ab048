#include <bit>
#include <cstring>
#include <optional>

#include "aggregators/sum/accumulators.h"
#include "core/bytes.h"

namespace aggrex {
namespace {

using kernels::BinnedSum;
using kernels::ScalarSum;

class Floats final : public Accumulator {
 public:
  Floats(const Block& block, Division division, bool wide, Arena& memory)
      : block_(block),
        division_(division),
        sums_(block.size, wide,
              memory.Allocate<std::byte>(BinnedSum::Bytes(block.size, wide)).data()) {}

  void Expect(size_t clients) override { expected_ = clients; }

  Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
    if (clients.size() == expected_ && clients.size() <= kernels::kMaxShortcutTerms) {
      sums_.Start(/*shortcuts=*/true);
      Add(clients, scratch);
      if (!sums_.spoiled()) return OkStatus();
      sums_.Start(/*shortcuts=*/false);
      weight_ = {};
    }
    Add(clients, scratch);
    return OkStatus();
  }

  StatusOr<std::string> Save() override {
    return absl::StrCat(AsText(std::as_bytes(std::span(&weight_, 1))), AsText(sums_.Save()));
  }

  Status Merge(std::string_view saved) override {
    ScalarSum weight;
    if (saved.size() < sizeof(weight) || !sums_.Merge(AsBytes(saved.substr(sizeof(weight))))) {
      return BadInput("the saved sum of ", block_.TensorAt(0), " is malformed");
    }
    std::memcpy(&weight, saved.data(), sizeof(weight));
    weight_.Merge(weight);
    return OkStatus();
  }

  Status Report(Aggregate& out, Arena& /*scratch*/) override {
    if (division_ == Division::kNone) {
      sums_.Divide(1, 0, out.floats.data());
    } else if (weight_.value() > 0) {
      sums_.Divide(weight_.value(), weight_.remainder(), out.floats.data());
    } else if (division_ == Division::kByWeightOrZero) {
      std::ranges::fill(out.floats, 0);
      out.unchanged = true;
    } else {
      return At(ZeroWeightError(), block_.TensorAt(0));
    }
    return OkStatus();
  }

 private:
  void Add(std::span<const Client> clients, Arena& scratch) {
    for (size_t first = 0; first < clients.size() && !sums_.spoiled(); first += BinnedSum::kSweep) {
      const Arena::Scope scope(scratch);
      const auto sweep =
          clients.subspan(first, std::min(BinnedSum::kSweep, clients.size() - first));
      View terms[BinnedSum::kSweep];
      size_t count = 0;
      for (const Client& client : sweep) {
        View view = client.Read(block_, scratch);
        if (view.size == 0) continue;
        if (division_ != Division::kNone) view.scale *= client.weight();
        weight_.Add(client.weight());
        terms[count++] = view;
      }
      if (sums_.Add({terms, count})) continue;
      for (const Client& client : sweep) client.CheckFinite(block_, client.Read(block_, scratch));
    }
  }

  const Block& block_;
  Division division_;
  BinnedSum sums_;
  ScalarSum weight_;
  std::optional<size_t> expected_;
};

}  // namespace

AccumulatorPtr FloatAccumulator(const Block& block, Division division, Arena& memory) {
  return std::make_unique<Floats>(block, division, block.dtype == DType::kF64, memory);
}

}  // namespace aggrex
