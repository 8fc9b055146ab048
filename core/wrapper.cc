#include "core/wrapper.h"

namespace aggrex {
namespace {

class FinishingAccumulator final : public Accumulator {
 public:
  FinishingAccumulator(AccumulatorPtr inner, std::function<Status(Aggregate&, Arena&)> finish)
      : inner_(std::move(inner)), finish_(std::move(finish)) {}

  void Expect(size_t clients) override { inner_->Expect(clients); }
  Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
    return inner_->Accumulate(clients, scratch);
  }
  StatusOr<std::string> Save() override { return inner_->Save(); }
  Status Merge(std::string_view saved) override { return inner_->Merge(saved); }
  Status Report(Aggregate& out, Arena& scratch) override {
    AGGREX_TRY(inner_->Report(out, scratch));
    return finish_(out, scratch);
  }

 private:
  AccumulatorPtr inner_;
  std::function<Status(Aggregate&, Arena&)> finish_;
};

}  // namespace

Wrapper::Wrapper(Stage stage, ProcessPtr inner)
    : stage_(std::move(stage)), inner_(std::move(inner)) {}

std::span<const Block> Wrapper::blocks() const { return inner_->blocks(); }

void Wrapper::Initialize(Record& state) const { inner_->Initialize(state); }

Status Wrapper::Prepare(RoundContext& round) const { return inner_->Prepare(round); }

Status Wrapper::Work(const RoundContext& round, std::span<Client> clients) const {
  return inner_->Work(round, clients);
}

Status Wrapper::Admit(RoundContext& round, std::span<Client> clients) const {
  return inner_->Admit(round, clients);
}

AccumulatorPtr Wrapper::Zero(const RoundContext& round, const Block& block, Arena& memory) const {
  return inner_->Zero(round, block, memory);
}

Status Wrapper::Update(RoundContext& round, const Totals& totals, Findings& findings) const {
  return inner_->Update(round, totals, findings);
}

AccumulatorPtr AfterReport(AccumulatorPtr inner, std::function<Status(Aggregate&, Arena&)> finish) {
  return std::make_unique<FinishingAccumulator>(std::move(inner), std::move(finish));
}

}  // namespace aggrex
