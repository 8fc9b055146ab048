// A server and its clients in one process, for the protocol's tests and fuzzer.
#pragma once

#include <functional>

#include "aggregators/privacy/secagg.h"
#include "aggregators/privacy/wire.h"
#include "core/executor.h"

namespace aggrex::secagg {

class InPlace final : public Executor {
 public:
  Status ForEach(size_t count, Task task) override {
    for (size_t i = 0; i < count; ++i) AGGREX_TRY(RunTask(task, i));
    return OkStatus();
  }
};

struct Session {
  Session(size_t count, const Tolerance& tolerance, std::vector<Run> all_runs = {{40, 20}, {9, 57}})
      : protocol(tolerance),
        runs(std::move(all_runs)),
        server(*protocol.Serve("round", count, runs, executor)) {
    for (size_t i = 0; i < count; ++i) clients.push_back(*protocol.Join("round", ""));
  }

  StatusOr<std::string> Respond(size_t client, std::string_view request) {
    const auto read = [&](size_t run, std::span<uint64_t> out, Arena&) {
      for (size_t i = 0; i < out.size(); ++i) out[i] = input(client, run, i);
      return OkStatus();
    };
    const Summand summand{runs, read, executor};
    return clients[client]->Respond(request, &summand);
  }

  // One exchange with those that `stays` picks. Each client is saved and restored on the way.
  Status Exchange(const std::function<bool(size_t)>& stays = [](size_t) { return true; }) {
    auto& replies = transcript.emplace_back(clients.size());
    for (size_t i = 0; i < clients.size(); ++i) {
      if (!server->Awaits(i) || !stays(i)) continue;
      AGGREX_ASSIGN(replies[i], Respond(i, server->Request(i)));
      AGGREX_ASSIGN(clients[i], protocol.Join("round", clients[i]->Save()));
      AGGREX_TRY(server->Receive(i, replies[i]));
    }
    return server->Advance();
  }

  Status RunTo(Step step) {
    while (transcript.size() < static_cast<size_t>(step)) AGGREX_TRY(Exchange());
    return OkStatus();
  }

  std::function<uint64_t(size_t client, size_t run, size_t i)> input = [](auto...) { return 0; };
  InPlace executor;
  SecAgg protocol;
  std::vector<Run> runs;
  std::unique_ptr<ProtocolServer> server;
  std::vector<std::unique_ptr<ProtocolClient>> clients;
  std::vector<std::vector<std::string>> transcript;  // Replies, by step and client.
};

}  // namespace aggrex::secagg
