#include "server/attempt.h"

namespace aggrex::net {

Status Attempt::Run() {
  std::unique_lock lock(mutex_);
  Status status;
  while (status.ok() && !round_->done()) {
    for (std::string& client : round_->Awaited()) {
      if (!left_.contains(client)) awaited_.insert(std::move(client));
    }
    begun_.notify_all();
    answered_.wait(lock, [&] { return over_ || awaited_.empty(); });
    status = over_ ? Failure("the server is stopping") : round_->Advance();
  }
  over_ = true;
  begun_.notify_all();
  return status;
}

Status Attempt::Attend(const std::string& client, absl::FunctionRef<Status()> exchange) {
  std::unique_lock lock(mutex_);
  Status status;
  while (status.ok()) {
    begun_.wait(lock, [&] { return over_ || awaited_.contains(client); });
    if (over_) break;
    lock.unlock();
    status = exchange();
    lock.lock();
    if (!status.ok()) left_.insert(client);
    awaited_.erase(client);
    if (awaited_.empty()) answered_.notify_one();
  }
  return status;
}

void Attempt::Abandon() {
  const std::lock_guard lock(mutex_);
  over_ = true;
  answered_.notify_one();
}

}  // namespace aggrex::net
