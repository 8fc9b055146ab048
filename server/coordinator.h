// Runs round after round: decides who may contribute, and when a round closes.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/attempt.h"
#include "server/folder.h"
#include "server/gate.h"
#include "server/uploads.h"

namespace aggrex::net {

// Thread-safe. Every Offer here names its client.
class Coordinator {
 public:
  // Both must outlive it.
  Coordinator(Registry& registry, const Settings& settings);

  // Opens the folder, and takes in again what was acknowledged in its open round.
  Status Open();
  // Closes rounds until the last is done, Stop is called, or one fails.
  Status Run();
  void Stop();
  // Returns whether Stop was called within that time.
  bool StopsWithin(double seconds);

  v1::ServerStatus Describe();
  // Waits for `round` or a later one, or for the final model.
  StatusOr<EditionPtr> AwaitEdition(const Call& call, int64_t round);

  // A receipt if the offer has counted already, or else the round that would take it. Fills in the
  // offer's start_round. BadInput if no round can take it.
  using Verdict = std::variant<v1::Receipt, EditionPtr>;
  StatusOr<Verdict> Consider(const Call& call, v1::Offer& offer);

  // Takes the message at `path`, made for `edition`. Once there is a receipt, no crash loses it.
  StatusOr<v1::Receipt> Accept(const Call& call, v1::Offer offer, const Edition& edition,
                               const std::string& path);
  Uploads& uploads() { return uploads_; }
  // For the log and the round's report.
  void NoteRefusal(const std::string& client, const Status& cause);

  // In a masked round: waits for an attempt that includes the client, who must then attend it.
  StatusOr<std::shared_ptr<Attempt>> Join(const Call& call, v1::Offer offer);
  // Waits for the attempt's result. Unavailable if the client should send again.
  StatusOr<v1::Receipt> Outcome(const Call& call, v1::Offer offer);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  // All of these need the lock.
  bool Due() const;
  Status Settle(Lock& lock, const Call& call, absl::FunctionRef<bool()> ready);
  StatusOr<Verdict> Judge(Lock& lock, const Call& call, v1::Offer& offer);
  Status FindStart(v1::Offer& offer) const;
  Round::Delivery Deliver(const Upload& upload) const;
  Status Enter(const Upload& upload);
  Status OpenRound();
  Status CloseRound(absl::FunctionRef<StatusOr<RoundResult>(Sink&)> finish);
  Status MaskAndClose(Lock& lock);
  void Halt(const Status& cause);

  const Settings& settings_;
  Uploads uploads_;
  Gate vetting_{4};  // A stage may take memory as large as the model for each message.

  std::mutex mutex_;
  std::condition_variable changed_;  // The round, the attempt or stopping_.
  std::condition_variable grown_;    // The same, or the contributions.
  Folder folder_;
  EditionPtr edition_;
  Clock::time_point opened_;
  // Acknowledged; or in a masked round, waiting for the attempt or in it.
  Contributions contributions_;
  std::vector<RoundResult::Rejected> refusals_;
  std::unique_ptr<Round> round_;
  bool folds_ = false;
  std::shared_ptr<Attempt> attempt_;
  bool stopping_ = false;
  Status failure_;
};

}  // namespace aggrex::net
