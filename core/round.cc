// Clients that stay readable are streamed: each block is summed over all of them, reported and
// written before the next, so memory does not follow the model. A client found bad on the way makes
// the round start over without it. Clients that are taken one at a time are checked first, and then
// folded in batches into accumulators that hold the whole model.
//
// The members of a team stream side by side, and decide together whether to start over.
#include "core/round.h"

#include <algorithm>
#include <mutex>

#include "core/block_pass.h"
#include "core/roster.h"
#include "core/round_setup.h"
#include "core/spill.h"
#include "core/team_round.h"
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
        team_(setup_->options.team),
        cohort_(pipeline_.Any(&Traits::cohort) != nullptr),
        roster_(pipeline_, setup_->options.bad_clients),
        store_(cohort_ ? setup_->options.memory_budget : SIZE_MAX) {
    context_.next_state = context_.state;
    if (team_ && cohort_) split_.emplace(*team_, context_, pipeline_.blocks().size());
  }

  const RoundSetup& setup() const { return *setup_; }

  Status Receive(Input input, bool now) {
    Delivery delivery{.id = input.id, .weight = input.weight, .start_round = input.start_round};
    delivery.open = [this, input = std::move(input)] { return setup_->MakeClient(input); };
    return Receive(std::move(delivery), /*message=*/false, now);
  }

  Status Receive(Delivery delivery, bool message, bool now) {
    if (now && team_) return BadUsage("the members of a team can only Add their clients");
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

  Status Receive(Part part) {
    const std::lock_guard lock(mutex_);
    AGGREX_TRY(ended_);
    if (cohort_) return BadUsage(part.name, ": this pipeline must see every client by itself");
    AGGREX_TRY(At(roster_.Merge(std::exchange(part.roster, {})), part.name));
    may_search_ = false;
    parts_.push_back(std::move(part));
    return OkStatus();
  }

  StatusOr<RoundResult> Finish(Sink& output) {
    if (setup_->options.sums_only) return BadUsage("this round can only end in a partial");
    const std::lock_guard lock(mutex_);
    AGGREX_TRY(End([&](const BlockPass& pass, size_t counted) {
      if (split_) return split_->LastPass([&] { return pass.ReportByCoordinates(output); });
      if (counted == 0) return OkStatus();
      return team_ ? pass.ReportByClients(counted, output) : pass.Report(counted, output);
    }));
    if (team_ && !team_->leads()) return RoundResult();
    AGGREX_ASSIGN(const Totals totals, roster_.totals());
    AGGREX_ASSIGN(RoundResult result, setup_->Conclude(totals));
    roster_.MoveListsTo(result);
    return result;
  }

  StatusOr<RoundResult> FinishSums(SaveSum save, std::string& roster) {
    if (cohort_) return BadUsage("this pipeline must see every client by itself");
    const std::lock_guard lock(mutex_);
    AGGREX_TRY(End([&](const BlockPass& pass, size_t) { return pass.Save(save); }));
    if (team_ && !team_->leads()) return RoundResult();
    AGGREX_ASSIGN(roster, roster_.Save());
    RoundResult result{
        .round = context_.number, .spec = pipeline_.spec().ToString(), .seed = context_.seed};
    roster_.MoveListsTo(result);
    return result;
  }

 private:
  // What becomes of the sums, which hold `counted` clients.
  using Ending = absl::FunctionRef<Status(const BlockPass&, size_t counted)>;

  Status End(Ending ending) {
    AGGREX_TRY(std::exchange(ended_, BadUsage("the round is finished")));
    if (batch_.empty() && resident_.empty()) return Stream(ending);
    for (Arrival& arrival : waiting_) AGGREX_TRY(Take(std::move(arrival)));
    AGGREX_TRY(ending({*setup_, batch_, parts_, resident_}, roster_.accepted()));
    return LateVerdict();
  }

  // The sum of `own` over the members of a team that splits the clients.
  StatusOr<int64_t> Total(int64_t own) const { return team_ && !cohort_ ? team_->Sum(own) : own; }

  // Reads a client into the store. A cohort reducer's then waits there, as a message.
  Status Take(Arrival arrival) {
    Client& client = arrival.client;
    const Status status = [&] {
      if (!arrival.worked) AGGREX_TRY(process_.Work(context_, {&client, 1}));
      if (!cohort_ && !client.rejected()) AGGREX_TRY(process_.Admit(context_, {&client, 1}));
      if (client.rejected()) return OkStatus();
      AGGREX_ASSIGN(ValuePtr kept, store_.Keep(client, pipeline_.blocks(), *context_.executor));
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
    AGGREX_TRY((BlockPass{*setup_, batch_}.Accumulate(resident_)));
    AGGREX_TRY(LateVerdict());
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

  Status Stream(Ending ending) {
    // Work takes the clients that need it from the front.
    std::ranges::stable_sort(waiting_, {}, &Arrival::worked);
    for (;;) {
      std::vector<Client> clients;
      clients.reserve(waiting_.size());
      for (const Arrival& arrival : waiting_) clients.push_back(arrival.client);
      const auto run = [&] { return Attempt(clients, ending); };
      const Status attempt = split_  ? split_->Attempt(clients, run)
                             : team_ ? team_->Settle(run())
                                     : run();
      if (absl::IsCancelled(attempt)) return attempt;

      AGGREX_ASSIGN(const bool found, FindSharedInfinities());
      AGGREX_ASSIGN(const int64_t spoiled, Total(AnyRejected(clients)));
      if (!found && spoiled == 0) {
        AGGREX_TRY(attempt);
        AGGREX_TRY(ExpelRejected());
        for (const Client& client : clients) roster_.Accept(client);
        return GatherRosters();
      }
      if (!found) AGGREX_TRY(ExpelRejected());
      AGGREX_TRY(StartOver());
    }
  }

  // Stops early where a client is rejected. Those that Work rejects and that may be skipped have
  // touched nothing yet, and are taken out of `clients`.
  Status Attempt(std::vector<Client>& clients, Ending ending) {
    const size_t unworked = std::ranges::count(waiting_, false, &Arrival::worked);
    if (unworked > 0) AGGREX_TRY(process_.Work(context_, std::span(clients).first(unworked)));
    if (setup_->options.bad_clients == BadClients::kSkip)
      std::erase_if(clients, std::mem_fn(&Client::rejected));
    if (cohort_ && clients.empty()) return OkStatus();
    if (cohort_) std::ranges::sort(clients, {}, &Client::id);
    if (!AnyRejected(clients)) AGGREX_TRY(process_.Admit(context_, clients));
    AGGREX_ASSIGN(const int64_t spoiled, Total(AnyRejected(clients)));
    if (spoiled > 0) return OkStatus();
    AGGREX_ASSIGN(const int64_t counted, Total(roster_.accepted() + clients.size()));
    return ending({*setup_, clients, parts_}, counted);
  }

  Status GatherRosters() {
    if (!team_ || cohort_) return OkStatus();
    return team_->Reduce([&] { return roster_.Save(); },
                         [&](std::string_view saved) { return roster_.Merge(saved); });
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
    if (options.base || options.like || options.sums_only || pipeline_.Any(&Traits::adds_noise))
      return false;
    const auto non_finite = [](const Arrival& arrival) { return arrival.client.non_finite(); };
    AGGREX_ASSIGN(const int64_t met,
                  Total(may_search_ && std::ranges::any_of(waiting_, non_finite)));
    if (met == 0) return false;
    may_search_ = false;
    std::vector<Client> models;
    models.reserve(waiting_.size());
    for (const Arrival& arrival : waiting_) models.push_back(arrival.client.Detached());
    AGGREX_ASSIGN(setup_->infinities, Infinities::Find(*context_.executor, pipeline_.blocks(),
                                                       models, cohort_ ? nullptr : team_));
    return !setup_->infinities.runs.empty();
  }

  std::shared_ptr<RoundSetup> setup_;
  const Pipeline& pipeline_;
  const Process& process_;
  RoundContext& context_;
  Team* const team_;
  const bool cohort_;
  std::optional<CoordinateSplit> split_;

  std::mutex mutex_;
  Status ended_;
  Roster roster_;
  std::vector<Arrival> waiting_;
  std::vector<Part> parts_;
  bool may_search_ = true;  // For infinities: once, and only among models that are still readable.

  BlockStore store_;
  std::vector<Client> batch_;
  Arena resident_memory_;
  std::vector<AccumulatorPtr> resident_;
};

StatusOr<std::unique_ptr<Round>> Round::Start(PipelinePtr pipeline, const State& state,
                                              RoundOptions options) {
  AGGREX_ASSIGN(auto setup, RoundSetup::Prepare(std::move(pipeline), state, std::move(options)));
  if (Team* team = setup->options.team) AGGREX_TRY(AlignWithLeader(*team, *setup));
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
Status Round::Add(Part part) { return impl_->Receive(std::move(part)); }
StatusOr<RoundResult> Round::Finish(Sink& output) { return impl_->Finish(output); }
StatusOr<RoundResult> Round::FinishSums(SaveSum save, std::string& roster) {
  return impl_->FinishSums(save, roster);
}
const RoundSetup& Round::setup() const { return impl_->setup(); }

}  // namespace aggrex
