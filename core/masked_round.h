// A round whose clients are elsewhere and whose server sees only their sum. Both ends take bytes
// and give bytes, so any transport that can make a few exchanges carries it (docs/secure-sum.md).
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/protocol.h"
#include "core/round_file.h"

namespace aggrex {

// The server. Until done: send each awaited client its Request, Receive what comes back, and
// Advance. Thread-safe. A round that fails cannot be resumed; a new one has fresh keys.
class MaskedRound {
 public:
  // BadUsage unless every tensor goes through a stage with Traits::interactive.
  static StatusOr<std::unique_ptr<MaskedRound>> Start(PipelinePtr pipeline, const State& state,
                                                      RoundOptions options,
                                                      std::vector<std::string> clients);

  bool done() const;
  // Whether this is the exchange in which clients need their models.
  bool wants_inputs() const;
  std::vector<std::string> Awaited() const;
  StatusOr<std::string> Request(const std::string& client) const;
  // BadInput for a reply that is malformed, repeated or late; it leaves no trace.
  Status Receive(const std::string& client, std::string_view reply);
  // Ends the exchange: clients still awaited have dropped out. Fails if too many have.
  Status Advance();

  // Once done, and once. Clients whose input is not in the sum are listed as rejected.
  StatusOr<RoundResult> Finish(Sink& output);

 private:
  MaskedRound() = default;
  StatusOr<size_t> Number(const std::string& client) const;

  mutable std::mutex mutex_;
  std::shared_ptr<RoundSetup> setup_;
  std::unique_ptr<ProtocolServer> server_;
  std::string announcement_;  // The round file; empty after the first exchange.
  std::vector<Run> runs_;
  std::vector<std::string> ids_;
  std::map<std::string, size_t> numbers_;
  std::map<size_t, std::string> faults_;
  bool finished_ = false;
};

// What a client insists on, whatever a server announces. It never sends a value without masks.
struct Demands {
  size_t min_clients = 3;  // The fewest whose sum the server may open.
  std::string spec;        // If not empty, the only pipeline that it takes part in.
};

// One client in one round. Not thread-safe.
class MaskedClient {
 public:
  // `saved` is what Save gave, or empty for a new round. `registry` must outlive the result.
  static StatusOr<std::unique_ptr<MaskedClient>> Create(Registry& registry, Demands demands,
                                                        std::string_view saved = {});

  // Whether the next request needs the client's model.
  bool wants_input() const { return client_ && client_->wants_summand(); }
  bool done() const { return client_ && client_->done(); }

  // The round's model, once the first request is answered.
  const ValueType& type() const { return file_.type; }

  // When input is wanted, `options` holds the executor and the base. An error means that nothing is
  // to be sent; ProtocolClient::Respond says which errors end the client's part.
  StatusOr<std::string> Respond(std::string_view request, const Input* input = nullptr,
                                RoundOptions options = {});
  // Holds secrets; see ProtocolClient::Save. Save again after every Respond, even a failed one.
  std::string Save() const;

 private:
  MaskedClient(Registry& registry, Demands demands)
      : registry_(registry), demands_(std::move(demands)) {}
  Status Join(std::string_view announcement, std::string_view saved);
  StatusOr<std::string> Greet(std::string_view request);
  StatusOr<std::string> Contribute(std::string_view request, const Input& input,
                                   RoundOptions options);

  Registry& registry_;
  Demands demands_;
  std::string announcement_;
  RoundFile file_;
  PipelinePtr pipeline_;
  std::unique_ptr<ProtocolClient> client_;
};

}  // namespace aggrex
