// Clients that stay readable are streamed: each block is summed over all of them, reported and
// written before the next, so memory does not follow the model. A client found bad on the way makes
// the round start over without it. Clients that are taken one at a time are checked first, and then
// folded in batches into accumulators that hold the whole model.
#include "core/round.h"

#include <algorithm>
#include <mutex>

#include "core/roster.h"
#include "core/round_setup.h"
#include "core/spill.h"
#include "core/text.h"

namespace aggrex {
namespace {

constexpr size_t kBatch = kernels::BinnedSum::kSweep;

bool AnyRejected(std::span<const Client> clients) {
  return std::ranges::any_of(clients, &Client::rejected);
}

}  // namespace

class Round::Impl {
 public:
  // A client whose blocks have not been read yet.
  struct Arrival {
    Client client;
    bool worked;  // Its value is a message.
    std::function<StatusOr<Client>()> reopen;
  };

  explicit Impl(std::shared_ptr<RoundSetup> setup)
      : setup_(std::move(setup)),
        pipeline_(*setup_->pipeline),
        process_(pipeline_.process()),
        context_(setup_->context),
        executor_(*context_.executor),
        cohort_(pipeline_.Any(&Traits::cohort) != nullptr),
        roster_(pipeline_, setup_->options.bad_clients),
        store_(cohort_ ? setup_->options.memory_budget : SIZE_MAX) {
    context_.next_state = context_.state;
  }

  const RoundSetup& setup() const { return *setup_; }

  Status Receive(Input input, bool now) {
    Delivery delivery{.id = input.id, .weight = input.weight, .start_round = input.start_round};
    delivery.open = [this, input = std::move(input)] { return setup_->MakeClient(input); };
    return Receive(std::move(delivery), /*message=*/false, now);
  }

  Status Receive(Delivery delivery, bool message, bool now) {
    const int64_t start = delivery.start_round.value_or(context_.number);
    if (start < context_.number && !setup_->options.deltas) {
      return BadUsage("client ", Quote(delivery.id),
                      " started from an earlier round, so it must send its difference from that "
                      "round's model: use --deltas");
    }
    auto reopen = [open = std::move(delivery.open), start,
                   number = context_.number]() -> StatusOr<Client> {
      if (start < 1 || start > number)
        return BadInput("it started from round ", start, ", and this is round ", number);
      AGGREX_ASSIGN(Client client, open());
      client.staleness = number - start;
      return client;
    };
    StatusOr<Client> client = reopen();

    const std::lock_guard lock(mutex_);
    AGGREX_TRY(ended_);
    if (!message && roster_.Has(delivery.id))
      return BadUsage("two clients have the id ", Quote(delivery.id));
    if (!client.ok()) return roster_.Refuse(delivery.id, client.status());
    if (const Status place = roster_.Enroll(delivery.id, delivery.weight); !place.ok()) {
      return IsBadInput(place) ? roster_.Refuse(delivery.id, place) : place;
    }
    Arrival arrival{*std::move(client), message && pipeline_.Any(&Traits::encodes),
                    std::move(reopen)};
    if (now || message) may_search_ = false;
    if (now) return Take(std::move(arrival));
    waiting_.push_back(std::move(arrival));
    return OkStatus();
  }

  StatusOr<RoundResult> Finish(Sink& output) {
    const std::lock_guard lock(mutex_);
    AGGREX_TRY(std::exchange(ended_, BadUsage("the round is finished")));
    if (batch_.empty() && resident_.empty()) {
      AGGREX_TRY(Stream(output));
    } else {
      for (Arrival& arrival : waiting_) AGGREX_TRY(Take(std::move(arrival)));
      AGGREX_TRY(ReportBlocks(batch_, output));
      AGGREX_TRY(LateVerdict());
    }
    AGGREX_ASSIGN(const Totals totals, roster_.totals());
    AGGREX_ASSIGN(RoundResult result, setup_->Conclude(totals));
    roster_.MoveListsTo(result);
    return result;
  }

 private:
  // Reads a client into the store. A cohort reducer's then waits there, as a message.
  Status Take(Arrival arrival) {
    Client& client = arrival.client;
    const Status status = [&] {
      if (!arrival.worked) AGGREX_TRY(process_.Work(context_, {&client, 1}));
      if (!cohort_ && !client.rejected()) AGGREX_TRY(process_.Admit(context_, {&client, 1}));
      if (client.rejected()) return OkStatus();
      AGGREX_ASSIGN(ValuePtr kept, store_.Keep(client, pipeline_.blocks(), executor_));
      client.set_value(std::move(kept));
      return OkStatus();
    }();
    if (client.rejected()) return roster_.Expel(client);
    if (!status.ok()) {
      roster_.Forget(client.id());
      return status;
    }
    if (cohort_) {
      waiting_.push_back({client.Detached(), true, [client] { return client.Detached(); }});
      return OkStatus();
    }
    if (batch_.size() == kBatch) {
      // Part of the batch may be in the sums by now, so an error here ends the round.
      const Status folded = FoldBatch();
      ended_.Update(folded);
      AGGREX_TRY(folded);
    }
    roster_.Accept(client);
    batch_.push_back(std::move(client));
    return OkStatus();
  }

  Status FoldBatch() {
    const std::span<const Block> blocks = pipeline_.blocks();
    for (size_t i = resident_.size(); i < blocks.size(); ++i) {
      resident_.push_back(process_.Zero(context_, blocks[i], resident_memory_));
    }
    AGGREX_TRY(executor_.ForEach(blocks.size(), [&](size_t i, Arena& scratch) {
      return Fold(blocks[i], *resident_[i], batch_, scratch);
    }));
    AGGREX_TRY(LateVerdict());
    folded_ += batch_.size();
    batch_.clear();
    return OkStatus();
  }

  // A stage rejected a client that had passed its checks, and the sums cannot be undone.
  Status LateVerdict() const {
    const auto bad = std::ranges::find_if(batch_, &Client::rejected);
    return bad == batch_.end()
               ? OkStatus()
               : Failure("client ", Quote(bad->id()), ": ", bad->verdict().message());
  }

  Status Fold(const Block& block, Accumulator& total, std::span<const Client> clients,
              Arena& scratch) const {
    const Arena::Scope scope(scratch);
    if (cohort_) return total.Accumulate(clients, scratch);
    return executor_.Fold([&](Arena& memory) { return process_.Zero(context_, block, memory); },
                          total, clients, scratch);
  }

  // Steps 4 to 7 for every block. Every client is read to its end even after an error, because a
  // bad one found later may be the error's cause.
  Status ReportBlocks(std::span<const Client> clients, Sink& output) const {
    const std::span<const Block> blocks = pipeline_.blocks();
    std::vector<Status> reports(blocks.size());
    AGGREX_TRY(executor_.ForEach(blocks.size(), [&](size_t i, Arena& scratch) {
      const Block& block = blocks[i];
      const AccumulatorPtr own =
          resident_.empty() ? process_.Zero(context_, block, scratch) : nullptr;
      Accumulator& total = own ? *own : *resident_[i];
      AGGREX_TRY(Fold(block, total, clients, scratch));
      if (AnyRejected(clients)) return OkStatus();
      Aggregate aggregate;
      if (block.is_float()) {
        aggregate.floats = scratch.Allocate<double>(block.size);
      } else {
        aggregate.integers = scratch.Allocate<Int128>(block.size);
      }
      reports[i] = total.Report(aggregate, scratch);
      // NotFound says that nothing was contributed. Where clients may leave tensors out, the base's
      // then stay.
      if (absl::IsNotFound(reports[i]) && setup_->options.base &&
          !pipeline_.options().groups.empty()) {
        aggregate.unchanged = true;
        reports[i] = OkStatus();
      }
      if (reports[i].ok())
        reports[i] = setup_->Emit(block, aggregate, folded_ + clients.size(), output, scratch);
      return OkStatus();
    }));
    for (const Status& report : reports) AGGREX_TRY(report);
    return OkStatus();
  }

  Status Stream(Sink& output) {
    // Work takes the clients that need it from the front.
    std::ranges::stable_sort(waiting_, {}, &Arrival::worked);
    while (!waiting_.empty()) {
      std::vector<Client> clients;
      clients.reserve(waiting_.size());
      for (const Arrival& arrival : waiting_) clients.push_back(arrival.client);
      const Status attempt = Attempt(clients, output);
      if (absl::IsCancelled(attempt)) return attempt;

      AGGREX_ASSIGN(const bool found, FindSharedInfinities());
      if (!found && !AnyRejected(clients)) {
        AGGREX_TRY(attempt);
        AGGREX_TRY(ExpelRejected());
        for (const Client& client : clients) roster_.Accept(client);
        break;
      }
      if (!found) AGGREX_TRY(ExpelRejected());
      AGGREX_TRY(StartOver());
    }
    return OkStatus();
  }

  // Stops early where a client is rejected. Those that Work rejects and that may be skipped have
  // touched nothing yet, and are taken out of `clients`.
  Status Attempt(std::vector<Client>& clients, Sink& output) {
    const size_t unworked = std::ranges::count(waiting_, false, &Arrival::worked);
    if (unworked > 0) AGGREX_TRY(process_.Work(context_, std::span(clients).first(unworked)));
    if (AnyRejected(clients) && setup_->options.bad_clients == BadClients::kFail) return OkStatus();
    std::erase_if(clients, std::mem_fn(&Client::rejected));
    if (clients.empty()) return OkStatus();
    if (cohort_) std::ranges::sort(clients, {}, &Client::id);
    AGGREX_TRY(process_.Admit(context_, clients));
    return AnyRejected(clients) ? OkStatus() : ReportBlocks(clients, output);
  }

  Status ExpelRejected() {
    for (const Arrival& arrival : waiting_) {
      if (arrival.client.rejected()) AGGREX_TRY(roster_.Expel(arrival.client));
    }
    std::erase_if(waiting_, [](const Arrival& arrival) { return arrival.client.rejected(); });
    return OkStatus();
  }

  Status StartOver() {
    context_.next_state = context_.state;
    context_.locals.clear();
    for (Arrival& arrival : waiting_) {
      StatusOr<Client> client = arrival.reopen();
      if (!client.ok())
        return Failure("client ", Quote(arrival.client.id()), ": ", client.status().message());
      arrival.client = *std::move(client);
    }
    return OkStatus();
  }

  // Without a reference model, a round first assumes that there are no infinities, and looks for
  // those of a majority only when it meets a value that is not finite. Under privacy it never does,
  // since that would release something of the clients without noise.
  StatusOr<bool> FindSharedInfinities() {
    const RoundOptions& options = setup_->options;
    if (options.base || options.like || pipeline_.Any(&Traits::adds_noise) || !may_search_ ||
        std::ranges::none_of(waiting_, [](const Arrival& a) { return a.client.non_finite(); })) {
      return false;
    }
    may_search_ = false;
    std::vector<Client> models;
    for (const Arrival& arrival : waiting_) models.push_back(arrival.client.Detached());
    AGGREX_ASSIGN(setup_->infinities, Infinities::Find(executor_, pipeline_.blocks(), models));
    return !setup_->infinities.runs.empty();
  }

  std::shared_ptr<RoundSetup> setup_;
  const Pipeline& pipeline_;
  const Process& process_;
  RoundContext& context_;
  Executor& executor_;
  const bool cohort_;

  std::mutex mutex_;
  Status ended_;
  Roster roster_;
  std::vector<Arrival> waiting_;
  bool may_search_ = true;  // For infinities: once, and only among models that are still readable.

  BlockStore store_;
  std::vector<Client> batch_;
  size_t folded_ = 0;
  Arena resident_memory_;
  std::vector<AccumulatorPtr> resident_;
};

StatusOr<std::unique_ptr<Round>> Round::Start(PipelinePtr pipeline, const State& state,
                                              RoundOptions options) {
  AGGREX_ASSIGN(auto setup, RoundSetup::Prepare(std::move(pipeline), state, std::move(options)));
  return std::make_unique<Round>(std::move(setup));
}

Round::Round(std::shared_ptr<RoundSetup> setup) : impl_(std::make_unique<Impl>(std::move(setup))) {}
Round::~Round() = default;

Status Round::Add(Input input) { return impl_->Receive(std::move(input), /*now=*/false); }
Status Round::Take(Input input) { return impl_->Receive(std::move(input), /*now=*/true); }
Status Round::Add(Delivery delivery) {
  return impl_->Receive(std::move(delivery), /*message=*/true, /*now=*/false);
}
Status Round::Take(Delivery delivery) {
  return impl_->Receive(std::move(delivery), /*message=*/true, /*now=*/true);
}
StatusOr<RoundResult> Round::Finish(Sink& output) { return impl_->Finish(output); }
const RoundSetup& Round::setup() const { return impl_->setup(); }

}  // namespace aggrex
