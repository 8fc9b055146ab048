#include "core/codec_chain.h"

#include <algorithm>
#include <atomic>

#include "core/block_coder.h"
#include "core/executor.h"
#include "core/message_size.h"
#include "core/wrapper.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

struct Meters {
  Side bits;
  Side bytes;
  Side squared_error;
};

bool Holds(std::span<const Block> blocks, const Block& block) {
  return !blocks.empty() && block.index >= blocks.front().index &&
         block.index <= blocks.back().index;
}

// A client's message, coded as it is read.
class EncodedValue final : public Value {
 public:
  EncodedValue(BlockCoder coder, std::span<const Block> blocks, Meters meters)
      : coder_(std::move(coder)), blocks_(blocks), meters_(meters), seen_(blocks.size()) {}

  StatusOr<View> Read(const Block& block, Arena& scratch) const override {
    const Client& client = coder_.client();
    if (!Holds(blocks_, block)) return client.value()->Read(block, scratch);
    const bool first = !seen_[block.index - blocks_.front().index].test_and_set();
    View view;
    if (IsCoded(block)) {
      AGGREX_ASSIGN(const BlockCoder::Coded coded, coder_.Encode(block, first, scratch));
      view = coded.view;
      if (first) {
        client.Note(meters_.bits, coded.bits);
        client.Note(meters_.squared_error, coded.squared_error);
      }
    } else {
      AGGREX_ASSIGN(view, client.value()->Read(block, scratch));
    }
    if (first) client.Note(meters_.bytes, BlockBytes(view.bytes()));
    return view;
  }

 private:
  BlockCoder coder_;
  std::span<const Block> blocks_;
  Meters meters_;
  mutable std::vector<std::atomic_flag> seen_;
};

class Chain final : public Wrapper {
 public:
  Chain(std::vector<ChainLink> links, ProcessPtr inner, Meters meters, bool linear_inside)
      : Wrapper(links.back().stage, std::move(inner)), links_(std::move(links)), meters_(meters) {
    for (const Block& block : blocks()) {
      if (!IsCoded(block)) continue;
      coded_.push_back(&block);
      coded_values_ += block.size;
    }
    if (!linear_inside) return;
    for (size_t i = 0; i < links_.size(); ++i) {
      const Codec::Form form = links_[i].codec->form();
      if (form.finishes) deferred_ = i + 1;
      if (form.decodes) break;
    }
  }

  void Initialize(Record& state) const override {
    for (const ChainLink& link : links_) link.codec->Initialize(state);
    Wrapper::Initialize(state);
  }

  Status Prepare(RoundContext& round) const override {
    for (const ChainLink& link : links_) AGGREX_TRY(link.codec->Prepare(round));
    return Wrapper::Prepare(round);
  }

  // The message ends the client's part; the inner stages' work follows at the server.
  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    if (clients.size() == 1) {
      Encode(round, clients[0]);
      return OkStatus();
    }
    return round.executor->ForEach(clients.size(), [&](size_t i, Arena&) {
      Encode(round, clients[i]);
      return OkStatus();
    });
  }

  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    for (Client& client : clients) {
      client.set_value(MakeValue(
          [this, coder = BlockCoder(links_, round, client)](const Block& block, Arena& scratch) {
            return Decode(coder, block, scratch);
          }));
    }
    AGGREX_TRY(Wrapper::Work(round, clients));
    return Wrapper::Admit(round, clients);
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    AccumulatorPtr inner = Wrapper::Zero(round, block, memory);
    if (deferred_ == 0 || !IsCoded(block)) return inner;
    return AfterReport(std::move(inner), [this, &round, &block](Aggregate& sum, Arena& scratch) {
      if (!sum.unchanged) FinishSum(round, block, sum.floats, scratch);
      return OkStatus();
    });
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    for (const ChainLink& link : links_) AGGREX_TRY(link.codec->Update(round, totals, findings));
    const double clients = std::max<int64_t>(totals.clients, 1);
    const double values = clients * std::max<int64_t>(coded_values_, 1);
    auto& measured = findings.measurements[stage().label];
    measured["avg_bitrate"] = totals[meters_.bits] / values;
    measured["avg_distortion"] = totals[meters_.squared_error] / values;
    measured["message_bytes"] =
        totals[meters_.bytes] / clients + EnvelopeBytes(totals.sides.size(), 0);
    return Wrapper::Update(round, totals, findings);
  }

 private:
  void Encode(const RoundContext& round, Client& client) const {
    BlockCoder coder(links_, round, client);
    if (const Status planned = coder.Plan(coded_); !planned.ok()) {
      client.Reject(planned);
      client.set_value(MakeValue([planned](const Block&, Arena&) { return planned; }));
      return;
    }
    client.Note(meters_.bytes, client.id().size());
    client.set_value(std::make_shared<EncodedValue>(std::move(coder), blocks(), meters_));
  }

  StatusOr<View> Decode(const BlockCoder& coder, const Block& block, Arena& scratch) const {
    const Value& message = *coder.client().value();
    if (!Holds(blocks(), block) || !IsCoded(block)) return message.Read(block, scratch);
    const std::span<float> values = scratch.Allocate<float>(block.size);
    View view = {DType::kF32, values.data(), values.size()};
    {
      // All that stays in the cache for each client is its decoded block.
      const Arena::Scope scope(scratch);
      AGGREX_ASSIGN(const View coded, message.Read(block, scratch));
      AGGREX_TRY(coder.Decode(block, coded, deferred_, values, scratch));
      view.scale = coded.scale;
    }
    if (block.dtype != DType::kF64) return view;
    const std::span<double> wide = scratch.Allocate<double>(block.size);
    kernels::ToDouble(view, wide.data());
    return View{DType::kF64, wide.data(), wide.size()};
  }

  void FinishSum(const RoundContext& round, const Block& block, std::span<double> sum,
                 Arena& scratch) const {
    const std::span<float> values = scratch.Allocate<float>(sum.size());
    kernels::ToFloat({DType::kF64, sum.data(), sum.size()}, values.data());
    for (size_t i = deferred_; i-- > 0;) {
      const uint64_t key = round.RandomKey(links_[i].stage.label, "");
      links_[i].codec->Finish({round, block, scratch, key}, values);
    }
    kernels::ToDouble({DType::kF32, values.data(), values.size()}, sum.data());
  }

  std::vector<ChainLink> links_;
  Meters meters_;
  std::vector<const Block*> coded_;
  int64_t coded_values_ = 0;
  size_t deferred_ = 0;  // The first so many links finish after the sum.
};

Status CheckOrder(std::span<const ChainLink> links) {
  const ChainLink* selector = nullptr;
  for (const ChainLink& link : links) {
    const Codec::Form form = link.codec->form();
    const std::string& label = link.stage.label;
    if (form.terminal && &link != &links.back()) {
      return BadUsage(label, " turns every value into bits, which leaves nothing for ",
                      (&link + 1)->stage.label, " to code; put it last among the codecs");
    }
    if (form.needs_tensors && selector) {
      return BadUsage(label, " works on whole tensors, so it cannot follow ",
                      selector->stage.label);
    }
    if (form.feeds_back && (&link != &links.front() || links.size() == 1)) {
      return BadUsage(label, " must stand first among the codecs, directly before those whose ",
                      "error it keeps, as in \"", label, " | top_k(fraction=0.01) | mean\"");
    }
    if (form.selects) selector = &link;
  }
  return OkStatus();
}

}  // namespace

StatusOr<ProcessPtr> MakeCodecChain(std::vector<ChainLink> links, Builder& builder) {
  AGGREX_TRY(CheckOrder(links));
  const Meters meters = {builder.AddSide(), builder.AddSide(), builder.AddSide()};
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  const std::vector<Traits> inside = builder.inner_traits();
  if (std::ranges::any_of(inside, &Traits::encodes)) {
    return BadUsage("the message ends at ", links.back().stage.label,
                    ", so no later stage can code it again; put the codecs side by side");
  }
  return std::make_unique<Chain>(std::move(links), std::move(inner), meters,
                                 std::ranges::all_of(inside, &Traits::linear));
}

}  // namespace aggrex
