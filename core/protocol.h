// Interactive sums. A stage turns values into bounded integers, and its protocol adds them without
// seeing them. core/masked_round.h drives the two; docs/secure-sum.md has the threat model.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/process.h"

namespace aggrex {

// A stretch of the vector that a protocol adds: `size` numbers modulo 2^bits.
struct Run {
  size_t size = 0;
  int bits = 64;
};

// A client's vector.
struct Summand {
  std::span<const Run> runs;
  // Called once per run, from any thread, and for the last run after all others have returned.
  absl::FunctionRef<Status(size_t run, std::span<uint64_t> out, Arena& scratch)> read;
  Executor& executor;
};

// One client in one attempt at a sum. Not thread-safe.
class ProtocolClient {
 public:
  virtual ~ProtocolClient() = default;

  // Once the first request is answered: how many clients were invited, and how few may be summed.
  virtual size_t cohort() const = 0;
  virtual size_t fewest_summed() const = 0;
  // Whether the next request is the one that needs a summand.
  virtual bool wants_summand() const = 0;
  virtual bool done() const = 0;

  // A request that is damaged, foreign or out of turn is BadInput and changes nothing. One that
  // could expose a client is a Failure, after which the secrets are gone and nothing is answered.
  virtual StatusOr<std::string> Respond(std::string_view request, const Summand* summand) = 0;

  // The secrets, for a transport that cannot keep the object. Each copy must replace the one
  // before: a client that resumes twice from the same copy may give its input away.
  virtual std::string Save() const = 0;
};

// The server in one attempt at a sum. Clients are numbered from zero. Not thread-safe.
class ProtocolServer {
 public:
  virtual ~ProtocolServer() = default;

  // Whether a client's reply in this exchange is still out, and if so what to send it.
  virtual bool Awaits(size_t client) const = 0;
  virtual std::string Request(size_t client) const = 0;
  virtual bool wants_summands() const = 0;
  // BadInput for a reply that is malformed, repeated or late; it leaves no trace.
  virtual Status Receive(size_t client, std::string_view reply) = 0;
  // Ends the exchange: clients still awaited have dropped out. If too many have, it is a Failure,
  // and there are no more requests.
  virtual Status Advance() = 0;

  virtual bool done() const = 0;
  // Once done: whether the sum holds a client's vector, and (from any thread) a run of the sum.
  virtual bool Summed(size_t client) const = 0;
  virtual void ReadSum(size_t run, std::span<uint64_t> out) const = 0;
};

// Both ends must be given the same `context`, to which every message is bound.
class Protocol {
 public:
  virtual ~Protocol() = default;
  // Equal for protocols that can stand in for each other.
  virtual std::string ToString() const = 0;
  virtual StatusOr<std::unique_ptr<ProtocolServer>> Serve(std::string_view context, size_t clients,
                                                          std::vector<Run> runs,
                                                          Executor& executor) const = 0;
  // `saved` is empty for a new client.
  virtual StatusOr<std::unique_ptr<ProtocolClient>> Join(std::string_view context,
                                                         std::string_view saved) const = 0;
};

// What a stage with Traits::interactive offers through Process::interactive, for each of its
// blocks.
class InteractiveSum {
 public:
  virtual ~InteractiveSum() = default;
  virtual const Protocol& protocol() const = 0;
  // Wide enough for the sum of `clients` clients; an error if nothing is.
  virtual StatusOr<Run> RunOf(const Block& block, size_t clients) const = 0;
  // After Work. A client at fault is rejected.
  virtual void Encode(const RoundContext& round, const Block& block, const Client& client,
                      std::span<uint64_t> out, Arena& scratch) const = 0;
};

// In a masked round the stage's accumulators get no clients: they report from this.
struct UnmaskedSum {
  static constexpr char kLocal[] = "unmasked";  // Its name in RoundContext::locals.
  // Null in a round that is not masked.
  static const UnmaskedSum* Of(const RoundContext& round) {
    const auto found = round.locals.find(kLocal);
    return found == round.locals.end() ? nullptr : std::any_cast<UnmaskedSum>(&found->second);
  }

  const ProtocolServer* server;  // Run i is block i.
  size_t clients;
};

}  // namespace aggrex
