#include "server/coordinator.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_format.h"
#include "core/message.h"
#include "core/report.h"
#include "server/log.h"
#include "server/vetting.h"

namespace aggrex::net {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr size_t kMaxRefusals = 1000;
// Round::Take holds a batch and the client that follows it, and accumulators as large as five.
constexpr size_t kBatch = kernels::BinnedSum::kSweep;
constexpr size_t kCopiesToFold = kBatch + 1 + 5;

bool FoldsWithin(const Pipeline& pipeline, const Settings& settings) {
  size_t bytes = 0;
  for (const Block& block : pipeline.blocks()) {
    bytes += block.size * Width(WorkingType(block.dtype));
  }
  const size_t copies = settings.clients > kBatch ? kCopiesToFold : settings.clients;
  return !pipeline.Any(&Traits::cohort) && bytes * copies <= settings.memory;
}

Status NoMoreRounds() { return BadInput("the last round is over"); }
Status Stopping() { return TryAgain("the server is stopping"); }

v1::Receipt ReceiptFor(const std::string& client, int64_t round) {
  v1::Receipt receipt;
  receipt.set_client(client);
  receipt.set_round(round);
  return receipt;
}

}  // namespace

Coordinator::Coordinator(Registry& registry, const Settings& settings)
    : settings_(settings), uploads_(settings.folder + "/uploads"), folder_(registry, settings) {}

Status Coordinator::Open() {
  AGGREX_TRY(folder_.Open());
  return OpenRound();
}

Status Coordinator::OpenRound() {
  round_.reset();
  contributions_.clear();
  refusals_.clear();
  const int64_t done = folder_.state().rounds;
  AGGREX_ASSIGN(const std::vector<Upload> kept, uploads_.Recover(done + 1));
  const bool finished = settings_.rounds && done >= *settings_.rounds;
  AGGREX_ASSIGN(edition_, finished ? folder_.FinalModel() : folder_.OpenRound(!kept.empty()));
  opened_ = Clock::now();
  if (finished || edition_->masked()) return OkStatus();

  const RoundSetup& setup = *edition_->setup;
  AGGREX_ASSIGN(round_, edition_->file.Resume(setup.pipeline, folder_.state(), setup.options));
  folds_ = FoldsWithin(*setup.pipeline, settings_);
  for (const Upload& upload : kept) AGGREX_TRY(At(Enter(upload), Quote(upload.path)));
  if (!kept.empty()) Log("Resumed round ", done + 1, "; contributions so far: ", kept.size());
  return OkStatus();
}

bool Coordinator::Due() const {
  const size_t count = contributions_.size();
  return count >= settings_.clients || (settings_.deadline && count >= settings_.min_clients &&
                                        Clock::now() - opened_ >= Seconds(*settings_.deadline));
}

Status Coordinator::Run() {
  Lock lock(mutex_);
  while (!stopping_ && edition_->setup) {
    const Seconds left = Seconds(settings_.deadline.value_or(0)) - (Clock::now() - opened_);
    if (!Due()) {
      left.count() > 0 ? void(grown_.wait_for(lock, left)) : grown_.wait(lock);
      continue;
    }
    const int64_t number = edition_->file.number;
    const Status closed = edition_->masked()
                              ? MaskAndClose(lock)
                              : CloseRound([&](Sink& output) { return round_->Finish(output); });
    if (!closed.ok()) Halt(At(closed, "round ", number));
    if (closed.ok() && folder_.state().rounds == number) {
      if (const Status opened = OpenRound(); !opened.ok()) Halt(At(opened, "round ", number + 1));
    }
    changed_.notify_all();
  }
  return failure_;
}

Status Coordinator::CloseRound(absl::FunctionRef<StatusOr<RoundResult>(Sink&)> finish) {
  const auto with_refusals = [&](Sink& output) -> StatusOr<RoundResult> {
    AGGREX_ASSIGN(RoundResult result, finish(output));
    for (const RoundResult::Rejected& refusal : refusals_) {
      if (!contributions_.contains(refusal.id)) result.rejected.push_back(refusal);
    }
    return result;
  };
  AGGREX_ASSIGN(const RoundResult result,
                folder_.CloseRound(*edition_, contributions_, with_refusals));
  const std::string summary = Summary(result);
  Log(summary.substr(0, summary.find('\n')),
      absl::StrFormat(", in %.2f s", Seconds(Clock::now() - opened_).count()));
  return OkStatus();
}

Status Coordinator::MaskAndClose(Lock& lock) {
  const auto clients = std::views::keys(contributions_);
  const RoundSetup& setup = *edition_->setup;
  AGGREX_ASSIGN(auto round, MaskedRound::Start(setup.pipeline, folder_.state(), setup.options,
                                               {clients.begin(), clients.end()}));
  const auto attempt = attempt_ = std::make_shared<Attempt>(std::move(round));
  changed_.notify_all();
  lock.unlock();
  const Status summed = attempt->Run();
  lock.lock();
  attempt_.reset();
  if (summed.ok()) return CloseRound([&](Sink& output) { return attempt->round().Finish(output); });
  Log("Round ", edition_->file.number, " starts over with fresh keys: ", summed.message());
  contributions_.clear();
  opened_ = Clock::now();
  return OkStatus();
}

void Coordinator::Halt(const Status& cause) {
  failure_.Update(cause);
  stopping_ = true;
  if (attempt_) attempt_->Abandon();
  changed_.notify_all();
  grown_.notify_all();
}

void Coordinator::Stop() {
  const Lock lock(mutex_);
  Halt(OkStatus());
}

bool Coordinator::StopsWithin(double seconds) {
  Lock lock(mutex_);
  return changed_.wait_for(lock, Seconds(seconds), [&] { return stopping_; });
}

v1::ServerStatus Coordinator::Describe() {
  const Lock lock(mutex_);
  v1::ServerStatus status;
  const bool open = edition_->setup != nullptr;
  status.set_phase(!open ? "finished" : attempt_ ? "masking" : "open");
  status.set_round(edition_->file.number - !open);
  status.set_spec(Printable(edition_->file.spec));
  status.set_contributions(contributions_.size());
  status.set_clients(settings_.clients);
  if (open && settings_.deadline) {
    const double left = *settings_.deadline - Seconds(Clock::now() - opened_).count();
    status.set_seconds_to_deadline(std::max(left, 0.0));
  }
  return status;
}

// Waits until `ready` holds in a round that is not about to close.
Status Coordinator::Settle(Lock& lock, const Call& call, absl::FunctionRef<bool()> ready) {
  AGGREX_TRY(
      WaitFor(lock, changed_, call, [&] { return stopping_ || (!attempt_ && !Due() && ready()); }));
  return stopping_ ? Stopping() : OkStatus();
}

StatusOr<EditionPtr> Coordinator::AwaitEdition(const Call& call, int64_t round) {
  Lock lock(mutex_);
  AGGREX_TRY(
      Settle(lock, call, [&] { return edition_->file.number >= round || !edition_->setup; }));
  return edition_;
}

Status Coordinator::FindStart(v1::Offer& offer) const {
  const auto& rounds = folder_.journal().rounds;
  for (const auto& [number, round] : std::views::reverse(rounds)) {
    if (offer.has_start_round() && offer.start_round() != number) continue;
    if (offer.has_base() && offer.base() != round.base) continue;
    offer.set_start_round(number);
    return OkStatus();
  }
  if (!edition_->setup) return NoMoreRounds();
  if (!offer.has_start_round()) {
    return BadInput("its base is not a model that this server gave out in its last ",
                    Journal::kRounds, " rounds: pull again");
  }
  return rounds.contains(offer.start_round())
             ? BadInput("its base is not the model of round ", offer.start_round())
             : BadInput("it names round ", offer.start_round(), ", and this is round ",
                        edition_->file.number);
}

StatusOr<Coordinator::Verdict> Coordinator::Judge(Lock& lock, const Call& call, v1::Offer& offer) {
  const std::string& client = offer.client();
  while (true) {
    AGGREX_TRY(Settle(lock, call, [] { return true; }));
    AGGREX_TRY(FindStart(offer));
    const int64_t number = edition_->file.number;
    const int64_t start = offer.start_round();
    const bool present = contributions_.contains(client);
    if (present && edition_->masked()) return TryAgain("another call of this client is waiting");
    const Contributions& known = present ? contributions_ : folder_.journal().contributions;
    if (const auto found = known.find(client); found != known.end()) {
      const Contribution& last = found->second;
      if (last.start_round == start && last.token == offer.token()) {
        v1::Receipt receipt = ReceiptFor(client, last.round);
        receipt.set_repeated(true);
        return receipt;
      }
      if (last.start_round >= start) {
        return BadInput("it has contributed to round ", last.round,
                        " already, and counts once for each model that it pulls");
      }
    }
    if (!edition_->setup) return NoMoreRounds();
    if (start < number && !edition_->file.deltas) {
      return BadInput("round ", start, " is over without it, and this is round ", number,
                      ": pull again");
    }
    if (!offer.has_base()) return BadInput("it needs the model of round ", start, " as --base");
    if (!present) return edition_;
    // An older contribution of this client is in this round, so the new one waits for the next.
    AGGREX_TRY(Settle(lock, call, [&] { return edition_->file.number != number; }));
  }
}

StatusOr<Coordinator::Verdict> Coordinator::Consider(const Call& call, v1::Offer& offer) {
  Lock lock(mutex_);
  return Judge(lock, call, offer);
}

Round::Delivery Coordinator::Deliver(const Upload& upload) const {
  RoundFile file = edition_->file;
  // Values that no codec has touched mean the same in any round.
  const auto& rounds = folder_.journal().rounds;
  if (const auto earlier = rounds.find(upload.made_for);
      earlier != rounds.end() && !edition_->pipeline().Any(&Traits::encodes)) {
    file.number = earlier->first;
    file.id = earlier->second.id;
    file.base_fingerprint = earlier->second.base;
  }
  Round::Delivery delivery =
      OpenMessage(file, edition_->setup->pipeline, "upload", OpenFile(upload.path));
  delivery.start_round = upload.contribution.start_round;
  if (!edition_->pipeline().Any(&Traits::weighted)) return delivery;

  // If all or none had to have a weight, the first client would decide for the others.
  double weight = delivery.weight.value_or(1);
  if (CheckWeight(weight).ok()) weight = std::min(weight, settings_.max_weight.value_or(weight));
  delivery.weight = weight;
  delivery.open = [open = std::move(delivery.open), weight] {
    StatusOr<Client> client = open();
    if (client.ok()) client->set_weight(weight);
    return client;
  };
  return delivery;
}

Status Coordinator::Enter(const Upload& upload) {
  Round::Delivery delivery = Deliver(upload);
  AGGREX_TRY(delivery.open().status());
  contributions_[delivery.id] = upload.contribution;
  return folds_ ? round_->Take(std::move(delivery)) : round_->Add(std::move(delivery));
}

StatusOr<v1::Receipt> Coordinator::Accept(const Call& call, v1::Offer offer, const Edition& edition,
                                          const std::string& path) {
  Upload upload{path, {0, offer.start_round(), offer.token()}, edition.file.number};
  std::optional<double> weight;
  Lock lock(mutex_);
  // Other clients go on while a message is vetted. If they close the round, they wait next time.
  for (EditionPtr vetted;;) {
    AGGREX_ASSIGN(const Verdict verdict, Judge(lock, call, offer));
    if (const auto* receipt = std::get_if<v1::Receipt>(&verdict)) return *receipt;
    if (vetted == edition_) break;
    const RoundFile& file = edition_->file;
    if (file.id != edition.file.id &&
        (file.spec != edition.file.spec || file.deltas != edition.file.deltas ||
         edition.pipeline().Any(&Traits::encodes))) {
      return TryAgain("the round that the message was coded for closed during the upload");
    }
    const Round::Delivery delivery = Deliver(upload);
    AGGREX_TRY(delivery.open().status());
    if (delivery.id != offer.client()) {
      return BadInput("its message bears the id ", Quote(delivery.id));
    }
    weight = delivery.weight;
    const bool first = std::exchange(vetted, edition_) == nullptr;
    if (first) lock.unlock();
    AGGREX_TRY(vetting_.Pass(call, "", [&] { return Vet(*vetted->setup, delivery); }));
    if (first) lock.lock();
  }

  upload.contribution.round = edition_->file.number;
  Status entered = uploads_.Keep(upload);
  if (entered.ok()) entered = Enter(upload);
  if (!entered.ok()) {
    Halt(entered);
    return Stopping();
  }
  grown_.notify_one();
  // Whoever fills the round hears of it when the new model is there.
  Settle(lock, call, [] { return true; }).IgnoreError();
  v1::Receipt receipt = ReceiptFor(offer.client(), upload.contribution.round);
  if (weight) receipt.set_weight(*weight);
  return receipt;
}

void Coordinator::NoteRefusal(const std::string& client, const Status& cause) {
  Log("Refused client ", Quote(client), ": ", cause.message());
  const Lock lock(mutex_);
  std::erase_if(refusals_, [&](const auto& refusal) { return refusal.id == client; });
  if (refusals_.size() < kMaxRefusals) refusals_.push_back({client, std::string(cause.message())});
}

StatusOr<std::shared_ptr<Attempt>> Coordinator::Join(const Call& call, v1::Offer offer) {
  Lock lock(mutex_);
  AGGREX_ASSIGN(const Verdict verdict, Judge(lock, call, offer));
  if (std::holds_alternative<v1::Receipt>(verdict)) return TryAgain("another call has brought it");
  contributions_[offer.client()] = {edition_->file.number, offer.start_round(), offer.token()};
  grown_.notify_one();
  // An attempt that starts cannot end without this client's answer, unless the server stops.
  const Status waited = WaitFor(lock, changed_, call, [&] { return stopping_ || attempt_; });
  if (attempt_) return attempt_;
  if (!stopping_) contributions_.erase(offer.client());
  return waited.ok() ? Stopping() : waited;
}

StatusOr<v1::Receipt> Coordinator::Outcome(const Call& call, v1::Offer offer) {
  AGGREX_ASSIGN(Verdict verdict, Consider(call, offer));
  auto* receipt = std::get_if<v1::Receipt>(&verdict);
  if (!receipt) return TryAgain("the masked sum failed, and starts over with fresh keys");
  receipt->set_repeated(false);
  return *receipt;
}

}  // namespace aggrex::net
