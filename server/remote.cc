#include "server/remote.h"

#include <algorithm>

#include "absl/random/random.h"
#include "server/log.h"

namespace aggrex::net {
namespace {

constexpr double kFirstPause = 0.05;
constexpr double kLongestPause = 5;
constexpr int64_t kMaxRoundFileBytes = 512 << 20;

}  // namespace

Status Remote::Call(Method method, const Frame& first,
                    absl::FunctionRef<Status(Link&)> rest) const {
  double spent = 0;
  std::string last_cause;
  for (double longest = kFirstPause;; longest = std::min(2 * longest, kLongestPause)) {
    const absl::Time start = absl::Now();
    std::unique_ptr<Link> link = Dial(endpoint, method);
    Status status = link->Send(first);
    if (status.ok()) status = link->Expect(Frame::kWaiting).status();
    if (status.ok()) {
      status = rest(*link);
    } else {
      spent += absl::ToDoubleSeconds(absl::Now() - start);
    }
    link.reset();
    if (!absl::IsUnavailable(status)) return status;
    if (spent >= patience) {
      return Failure("gave up on ", endpoint.host, ":", endpoint.port, ": ", status.message());
    }
    if (status.message() != last_cause) Say("Trying again: ", last_cause = status.message());
    // At random, so that the clients of a restarted server do not all come at once.
    const double pause =
        std::min(absl::Uniform(absl::BitGen(), longest / 2, longest), patience - spent);
    absl::SleepFor(absl::Seconds(pause));
    spent += pause;
  }
}

StatusOr<RoundFile> ReceiveRoundFile(Link& link) {
  AGGREX_ASSIGN(std::string bytes, ReceiveBytes(link, kMaxRoundFileBytes));
  return RoundFile::Read(OwnBytes(std::move(bytes)));
}

}  // namespace aggrex::net
