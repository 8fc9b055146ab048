#include "server/submit.h"

#include <bit>

#include "core/client_state.h"
#include "core/cohort.h"
#include "core/fingerprint.h"
#include "core/masked_round.h"
#include "core/message.h"
#include "core/split_files.h"
#include "core/text.h"
#include "server/models.h"
#include "server/pull.h"

namespace aggrex::net {
namespace {

constexpr int64_t kMaxRequestBytes = int64_t{1} << 30;

class Submitter {
 public:
  Submitter(Registry& registry, const Remote& remote, const Submission& submission,
            std::shared_ptr<Executor> executor)
      : registry_(registry),
        remote_(remote),
        submission_(submission),
        reader_(registry, {submission.state_dict}),
        options_{.executor = std::move(executor)} {}

  StatusOr<v1::Receipt> Run() {
    AGGREX_TRY(
        CheckNotOverwritten({submission_.model, submission_.base}, {submission_.client_state}));
    const StatusOr<StoredModelPtr> model = reader_.Open(submission_.model);
    AGGREX_TRY(At(model.status(), Quote(submission_.model)));
    model_ = *model;
    v1::Offer& offer = *request_.mutable_offer();
    offer.set_client(submission_.client);
    AGGREX_ASSIGN(const uint64_t content, Fingerprint(*model_, *options_.executor));
    offer.set_token(content ^ std::bit_cast<uint64_t>(submission_.weight.value_or(0)));
    AGGREX_TRY(FindBase(offer));

    Frame answer;
    AGGREX_TRY(remote_.Call(Method::kSubmit, request_, [&](Link& link) -> Status {
      AGGREX_TRY(link.Receive(answer));
      if (answer.has_receipt()) return OkStatus();
      // From here on it may count, so a retry must not be taken for a later round's.
      offer.set_start_round(answer.invitation().start_round());
      AGGREX_TRY(Contribute(link, answer.invitation()));
      AGGREX_ASSIGN(answer, link.Expect(Frame::kReceipt));
      return OkStatus();
    }));
    return answer.receipt();
  }

 private:
  Status FindBase(v1::Offer& offer) {
    if (submission_.round) offer.set_start_round(*submission_.round);
    AGGREX_ASSIGN(base_, OpenReference(reader_, submission_.base));
    if (base_.model) {
      AGGREX_ASSIGN(const uint64_t fingerprint, Fingerprint(*base_.model, *options_.executor));
      offer.set_base(fingerprint);
    } else {
      AGGREX_ASSIGN(const Fetched fetched, Fetch(remote_, 0));
      if (!submission_.round && fetched.round.deltas) {
        return BadUsage(
            "the server is asynchronous, so it needs --base: the model that was pulled");
      }
      if (!submission_.round) offer.set_start_round(fetched.round.number);
      if (offer.start_round() == fetched.round.number && fetched.round.base_fingerprint) {
        base_.model = fetched.model;
        offer.set_base(*fetched.round.base_fingerprint);
      }
    }
    options_.base = base_.model;
    return OkStatus();
  }

  Status Contribute(Link& link, const v1::Invitation& invitation) {
    AGGREX_ASSIGN(const RoundFile round, ReceiveRoundFile(link));
    if (!base_.model) return Failure("the server invited a client that has no base");
    Input input{invitation.client(), base_.reconciled.Conform(round.type, model_)};
    AGGREX_TRY(At(input.model.ok() ? round.CheckModel(**input.model) : input.model.status(),
                  Quote(submission_.model)));
    AGGREX_ASSIGN(const PipelinePtr pipeline, round.BuildPipeline(registry_));
    // A client cannot know beforehand whether the pipeline weighs.
    if (pipeline->Any(&Traits::weighted)) input.weight = submission_.weight;
    AGGREX_TRY(WeighByMetadata(*pipeline, {&input, 1}));
    AGGREX_TRY(At(input.model.status(), Quote(submission_.model)));
    if (invitation.masked()) return Mask(link, input);
    if (submission_.masked_among) {
      return Failure("the server does not mask: it runs ", Quote(round.spec));
    }
    return Upload(link, round, pipeline, std::move(input));
  }

  Status Upload(Link& link, const RoundFile& round, const PipelinePtr& pipeline, Input input) {
    RoundFile own = round;
    if (round.deltas) {
      // An asynchronous round takes a difference from any of the models before it.
      own.base_fingerprint = request_.offer().base();
      AGGREX_TRY(At(round.CheckModel(*base_.model), "the base"));
      AGGREX_ASSIGN(input.model, Difference(*input.model, base_.model));
    }
    AGGREX_ASSIGN(const auto setup, own.Join(pipeline, options_));

    Transaction files;
    ByteSink* state = nullptr;
    if (const StageInfo* keeper = pipeline->Any(&Traits::keeps_client_state)) {
      AGGREX_ASSIGN(state, ClaimState(*keeper, files));
      InputFiles stored;
      AGGREX_ASSIGN(const ByteSourcePtr bytes, OpenIfPresent(stored, submission_.client_state));
      // A retry starts from the same state, even in a later round of an asynchronous server.
      if (!state_before_) {
        const auto kept = ReadClientState(round, *pipeline, input.id, bytes);
        AGGREX_TRY(At(kept.status(), "the client state ", Quote(submission_.client_state)));
        state_before_ = *kept;
      }
      input.state = state_before_;
    }
    PieceSink sink(link);
    const StatusOr<SentMessage> sent = WriteMessage(round, *setup, input, sink);
    AGGREX_TRY(reader_.files().CheckUnchanged());
    AGGREX_TRY(IsBadInput(sent.status()) ? At(sent.status(), Quote(submission_.model))
                                         : sent.status());
    // Before the last piece: once the message may count, its residual must not be lost.
    if (state != nullptr) {
      AGGREX_TRY(
          WriteClientState(round, *pipeline, input.id, *input.state, *sent->next_state, *state));
    }
    AGGREX_TRY(files.Commit());
    return sink.Finish();
  }

  StatusOr<ByteSink*> ClaimState(const StageInfo& keeper, Transaction& files) const {
    if (!submission_.client_state.empty()) return files.Add(submission_.client_state);
    return BadUsage(keeper.stage.label,
                    " keeps state at each client, so it needs --client-state FILE");
  }

  // Each call has fresh keys.
  Status Mask(Link& link, const Input& input) {
    Demands demands;
    demands.min_clients = submission_.masked_among.value_or(demands.min_clients);
    AGGREX_ASSIGN(const auto client, MaskedClient::Create(registry_, demands));
    Frame ready;
    ready.mutable_waiting();
    AGGREX_TRY(link.Send(ready));
    while (!client->done()) {
      AGGREX_ASSIGN(const std::string request, ReceiveBytes(link, kMaxRequestBytes));
      AGGREX_ASSIGN(const std::string reply, client->Respond(request, &input, options_));
      AGGREX_TRY(reader_.files().CheckUnchanged());
      AGGREX_TRY(SendBytes(link, reply));
    }
    return OkStatus();
  }

  Registry& registry_;
  const Remote& remote_;
  const Submission& submission_;
  ModelReader reader_;
  RoundOptions options_;
  CheckpointPtr model_;
  Reference base_;
  Frame request_;
  std::shared_ptr<const Record> state_before_;
};

}  // namespace

StatusOr<v1::Receipt> Submit(Registry& registry, const Remote& remote, const Submission& submission,
                             std::shared_ptr<Executor> executor) {
  return Submitter(registry, remote, submission, std::move(executor)).Run();
}

}  // namespace aggrex::net
