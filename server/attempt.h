// One attempt at a masked sum: keeps the calls of its clients in step.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/masked_round.h"

namespace aggrex::net {

// Thread-safe.
class Attempt {
 public:
  explicit Attempt(std::unique_ptr<MaskedRound> round) : round_(std::move(round)) {}

  MaskedRound& round() { return *round_; }

  // Runs the exchanges, each until all clients have replied or left. Fails if too many leave.
  Status Run();
  // On each client's thread: calls `exchange` once for each exchange, until it fails or Run ends.
  Status Attend(const std::string& client, absl::FunctionRef<Status()> exchange);
  // Makes Run fail.
  void Abandon();

 private:
  std::unique_ptr<MaskedRound> round_;
  std::mutex mutex_;
  std::condition_variable begun_;
  std::condition_variable answered_;
  std::set<std::string> awaited_;
  std::set<std::string> left_;
  bool over_ = false;
};

}  // namespace aggrex::net
