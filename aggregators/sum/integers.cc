#include <algorithm>
#include <cstring>
#include <vector>

#include "aggregators/sum/accumulators.h"
#include "aggregators/sum/wide_integer.h"
#include "core/bytes.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// Calls add(i, saved[i]) if `saved` holds `size` items.
template <typename T, typename Add>
Status AddSaved(const Block& block, std::string_view saved, size_t size, Add add) {
  if (saved.size() != size * sizeof(T))
    return BadInput("the saved sum of ", block.TensorAt(0), " is malformed");
  for (size_t i = 0; i < size; ++i) {
    T item;
    std::memcpy(&item, &saved[i * sizeof(T)], sizeof(T));
    add(i, item);
  }
  return OkStatus();
}

class IntegerSum final : public Accumulator {
 public:
  explicit IntegerSum(const Block& block) : block_(block), sums_(block.size) {}

  Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
    for (const Client& client : clients) {
      const Arena::Scope scope(scratch);
      std::ranges::transform(sums_, client.ReadIntegers(block_, scratch), sums_.begin(),
                             std::plus());
    }
    return OkStatus();
  }
  StatusOr<std::string> Save() override {
    return std::string(AsText(std::as_bytes(std::span(sums_))));
  }
  Status Merge(std::string_view saved) override {
    return AddSaved<Uint128>(block_, saved, sums_.size(),
                             [&](size_t i, Uint128 sum) { sums_[i] += sum; });
  }
  Status Report(Aggregate& out, Arena& /*scratch*/) override {
    std::ranges::copy(sums_, out.integers.begin());
    return OkStatus();
  }

 private:
  const Block& block_;
  std::vector<Uint128> sums_;
};

// Clients mostly share their integer tensors (masks, position ids), so those that equal the first
// are only counted, and the wide sums exist once one differs.
class IntegerMean final : public Accumulator {
 public:
  IntegerMean(const Block& block, Division division) : block_(block), division_(division) {}

  Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
    for (const Client& client : clients) {
      const Arena::Scope scope(scratch);
      const View view = client.Read(block_, scratch);
      if (view.size == 0) continue;
      const WideInteger weight = WideInteger::OfWeight(client.weight());
      weight_.AddProduct(weight, 1);
      if (first_.size == 0) {
        first_bytes_.resize((view.bytes() + 7) / 8);
        first_ = {view.dtype, std::memcpy(first_bytes_.data(), view.data, view.bytes()), view.size};
      }
      if (view.dtype == first_.dtype && std::memcmp(view.data, first_.data, view.bytes()) == 0) {
        first_weight_.AddProduct(weight, 1);
      } else {
        AddWide(view, weight);
      }
    }
    return OkStatus();
  }

  StatusOr<std::string> Save() override {
    AddWide(first_, std::exchange(first_weight_, {}));
    return absl::StrCat(AsText(std::as_bytes(std::span(sums_))),
                        AsText(std::as_bytes(std::span(&weight_, 1))));
  }

  Status Merge(std::string_view saved) override {
    sums_.resize(block_.size);
    return AddSaved<WideInteger>(block_, saved, block_.size + 1,
                                 [&](size_t i, const WideInteger& sum) {
                                   (i < block_.size ? sums_[i] : weight_).AddProduct(sum, 1);
                                 });
  }

  Status Report(Aggregate& out, Arena& /*scratch*/) override {
    if (weight_.is_zero()) {
      out.unchanged = true;
      return division_ == Division::kByWeight ? At(ZeroWeightError(), block_.TensorAt(0))
                                              : OkStatus();
    }
    if (sums_.empty()) {
      kernels::ToInt128(first_, out.integers.data());
      return OkStatus();
    }
    AddWide(first_, first_weight_);
    for (size_t i = 0; i < block_.size; ++i) out.integers[i] = sums_[i].DividedBy(weight_);
    return OkStatus();
  }

 private:
  void AddWide(View view, const WideInteger& weight) {
    sums_.resize(block_.size);
    constexpr size_t kStep = 256;
    Int128 values[kStep];
    for (size_t done = 0; done < view.size; done += kStep) {
      const View part = view.Slice(done, std::min(kStep, view.size - done));
      kernels::ToInt128(part, values);
      for (size_t i = 0; i < part.size; ++i) sums_[done + i].AddProduct(weight, values[i]);
    }
  }

  const Block& block_;
  Division division_;
  WideInteger weight_;
  std::vector<uint64_t> first_bytes_;
  View first_;
  WideInteger first_weight_;
  std::vector<WideInteger> sums_;
};

}  // namespace

AccumulatorPtr IntegerAccumulator(const Block& block, Division division) {
  if (division == Division::kNone) return std::make_unique<IntegerSum>(block);
  return std::make_unique<IntegerMean>(block, division);
}

}  // namespace aggrex
