#include "server/gate.h"

#include <chrono>

namespace aggrex::net {

Status WaitFor(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
               const Call& call, absl::FunctionRef<bool()> ready) {
  while (!changed.wait_for(lock, std::chrono::milliseconds(250), ready)) {
    if (call.gone()) return absl::CancelledError("the client has left");
  }
  return OkStatus();
}

Status Gate::Pass(const Call& call, const std::string& client, absl::FunctionRef<Status()> task) {
  std::unique_lock lock(mutex_);
  AGGREX_TRY(WaitFor(lock, freed_, call, [&] {
    return inside_.size() < width_ && (client.empty() || !inside_.contains(client));
  }));
  const auto place = inside_.insert(client);
  lock.unlock();
  Status status = task();
  lock.lock();
  inside_.erase(place);
  freed_.notify_one();
  return status;
}

size_t Gate::inside() {
  const std::lock_guard lock(mutex_);
  return inside_.size();
}

}  // namespace aggrex::net
