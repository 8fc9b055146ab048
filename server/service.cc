#include "server/service.h"

#include <algorithm>

#include "server/log.h"
#include "server/models.h"

namespace aggrex::net {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr int64_t kShareBytesPerClient = 256;

Status Identify(const Call& call, v1::Offer& offer) {
  if (const std::optional<std::string>& identity = call.identity()) {
    if (!offer.client().empty() && offer.client() != *identity) {
      const std::string claimed = std::exchange(*offer.mutable_client(), *identity);
      return BadInput("its certificate does not name ", Quote(claimed));
    }
    offer.set_client(*identity);
  }
  if (!offer.client().empty() && offer.client().size() <= kMaxNameBytes) return OkStatus();
  offer.mutable_client()->resize(std::min(offer.client().size(), kMaxNameBytes));
  return BadInput("a client's id takes from 1 to ", kMaxNameBytes, " bytes");
}

Status Invite(Call& call, const v1::Offer& offer, const Edition& edition) {
  Frame frame;
  v1::Invitation& invitation = *frame.mutable_invitation();
  invitation.set_client(offer.client());
  invitation.set_start_round(offer.start_round());
  invitation.set_masked(edition.masked());
  AGGREX_TRY(call.Send(frame));
  return SendBytes(call, edition.announcement);
}

Status SendFile(Link& link, const ByteSource& file) {
  PieceSink sink(link);
  std::vector<std::byte> buffer(kPieceBytes);
  for (int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    const auto part = std::span(buffer).first(std::min<int64_t>(kPieceBytes, file.size() - offset));
    AGGREX_TRY(file.Read(offset, part));
    AGGREX_TRY(sink.Write(offset, part));
  }
  return sink.Finish();
}

// The operator hears what went wrong at the server; the client need only try again.
Status ForClient(const Status& status) {
  if (status.ok() || IsBadInput(status) || absl::IsUnavailable(status) ||
      absl::IsCancelled(status)) {
    return status;
  }
  Log("A call failed: ", status.message());
  return TryAgain("the server has a fault, which its log names");
}

}  // namespace

Service::Service(Coordinator& coordinator, const Settings& settings)
    : coordinator_(coordinator),
      settings_(settings),
      uploads_(settings.max_transfers),
      downloads_(settings.max_transfers) {}

v1::ServerStatus Service::Describe() {
  v1::ServerStatus status = coordinator_.Describe();
  status.set_uploads(uploads_.inside());
  status.set_downloads(downloads_.inside());
  return status;
}

Status Service::Pull(Call& call) {
  AGGREX_ASSIGN(const Frame request, call.Expect(Frame::kWant));
  const v1::Want& want = request.want();
  Frame frame;
  frame.mutable_waiting();
  AGGREX_TRY(call.Send(frame));
  AGGREX_ASSIGN(const EditionPtr edition, coordinator_.AwaitEdition(call, want.round()));

  v1::Model::Form form = v1::Model::WHOLE;
  if (want.has_held() && want.held() == edition->file.base_fingerprint) {
    form = v1::Model::HELD;
  } else if (want.has_held() && edition->difference && want.held() == edition->previous_base) {
    form = v1::Model::DIFFERENCE;
  }
  frame.mutable_model()->set_form(form);
  return ForClient(downloads_.Pass(call, call.identity().value_or(""), [&] {
    AGGREX_TRY(call.Send(frame));
    AGGREX_TRY(SendBytes(call, edition->announcement));
    if (form == v1::Model::DIFFERENCE) return SendFile(call, *edition->difference);
    return form == v1::Model::WHOLE ? SendModel(call, *edition->base) : OkStatus();
  }));
}

Status Service::Submit(Call& call) {
  AGGREX_ASSIGN(Frame frame, call.Expect(Frame::kOffer));
  v1::Offer offer = frame.offer();
  const StatusOr<v1::Receipt> receipt = Contribute(call, offer);
  if (IsBadInput(receipt.status())) {
    coordinator_.NoteRefusal(offer.client(), receipt.status());
    return At(receipt.status(), "the server refused client ", Quote(offer.client()));
  }
  AGGREX_TRY(ForClient(receipt.status()));
  *frame.mutable_receipt() = *receipt;
  return call.Send(frame);
}

int64_t Service::ByteLimit(const Edition& edition) const {
  return settings_.max_bytes.value_or(MostBytesFor(edition.file.type));
}

StatusOr<v1::Receipt> Service::Contribute(Call& call, v1::Offer& offer) {
  AGGREX_TRY(Identify(call, offer));
  Frame frame;
  frame.mutable_waiting();
  AGGREX_TRY(call.Send(frame));
  AGGREX_ASSIGN(Coordinator::Verdict verdict, coordinator_.Consider(call, offer));
  if (const auto* receipt = std::get_if<v1::Receipt>(&verdict)) return *receipt;
  EditionPtr& edition = std::get<EditionPtr>(verdict);
  if (edition->masked()) return TakeMasked(call, offer, *edition);
  edition.reset();
  v1::Receipt receipt;
  AGGREX_TRY(uploads_.Pass(call, offer.client(), [&]() -> Status {
    AGGREX_ASSIGN(receipt, TakeMessage(call, offer));
    return OkStatus();
  }));
  return receipt;
}

StatusOr<v1::Receipt> Service::TakeMessage(Call& call, v1::Offer& offer) {
  // The round may have moved on while the call waited at the gate.
  AGGREX_ASSIGN(const Coordinator::Verdict verdict, coordinator_.Consider(call, offer));
  if (const auto* receipt = std::get_if<v1::Receipt>(&verdict)) return *receipt;
  const Edition& edition = *std::get<EditionPtr>(verdict);
  AGGREX_TRY(Invite(call, offer, edition));
  Uploads::Draft draft = coordinator_.uploads().NewDraft();
  AGGREX_TRY(draft.Receive(call, ByteLimit(edition)));
  return coordinator_.Accept(call, offer, edition, draft.path());
}

StatusOr<v1::Receipt> Service::TakeMasked(Call& call, const v1::Offer& offer,
                                          const Edition& edition) {
  AGGREX_TRY(Invite(call, offer, edition));
  // A client that dislikes the round leaves now, and takes no place in it.
  AGGREX_TRY(call.Expect(Frame::kWaiting).status());
  AGGREX_ASSIGN(const auto attempt, coordinator_.Join(call, offer));
  AGGREX_TRY(attempt->Attend(
      offer.client(), [&] { return Exchange(call, offer.client(), edition, attempt->round()); }));
  return coordinator_.Outcome(call, offer);
}

Status Service::Exchange(Call& call, const std::string& client, const Edition& edition,
                         MaskedRound& round) {
  AGGREX_ASSIGN(const std::string request, round.Request(client));
  if (!round.wants_inputs()) {
    AGGREX_TRY(SendBytes(call, request));
    const int64_t limit = kPieceBytes + kShareBytesPerClient * settings_.clients;
    AGGREX_ASSIGN(const std::string reply, ReceiveBytes(call, limit));
    return round.Receive(client, reply);
  }
  return uploads_.Pass(call, client, [&]() -> Status {
    AGGREX_TRY(SendBytes(call, request));
    Uploads::Draft draft = coordinator_.uploads().NewDraft();
    AGGREX_TRY(draft.Receive(call, ByteLimit(edition)));
    AGGREX_ASSIGN(const ByteSourcePtr file, OpenFile(draft.path()));
    const std::lock_guard lock(one_vector_);
    std::string reply(file->size(), '\0');
    AGGREX_TRY(file->Read(0, std::as_writable_bytes(std::span(reply))));
    return round.Receive(client, reply);
  });
}

}  // namespace aggrex::net
