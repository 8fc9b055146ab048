// Waits that end when their client leaves.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/link.h"

namespace aggrex::net {

// Waits on `changed` until `ready`; fails if the call's client goes first.
Status WaitFor(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
               const Call& call, absl::FunctionRef<bool()> ready);

// Lets so many tasks run at once, and one for each client. The others wait, and cost no buffer.
class Gate {
 public:
  explicit Gate(size_t width) : width_(width) {}
  // An empty `client` is nobody in particular.
  Status Pass(const Call& call, const std::string& client, absl::FunctionRef<Status()> task);
  size_t inside();

 private:
  const size_t width_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::multiset<std::string> inside_;
};

}  // namespace aggrex::net
