// The commands of libexec/aggrex-net, to which `aggrex` hands over.
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "absl/strings/numbers.h"
#include "google/protobuf/util/json_util.h"
#include "server/log.h"
#include "server/pull.h"
#include "server/serve.h"
#include "server/submit.h"
#include "tools/command.h"
#include "tools/network_commands.h"

namespace aggrex::cli {
namespace {

using net::Say;
using Count = std::optional<uint64_t>;

constexpr double kMaxSeconds = 1e9;

// Leaves `target` as it is for an option that was not given.
template <typename Target>
Status ReadNumber(std::string_view option, const std::string& text, double least, double most,
                  Target& target) {
  double number = 0;
  if (text.empty()) return OkStatus();
  if (!absl::SimpleAtod(text, &number) || !(number >= least && number <= most)) {
    return BadUsage(option, " is a number from ", least, " to ", most, ", not ", Quote(text));
  }
  target = number;
  return OkStatus();
}

template <typename Target>
Status ReadCount(std::string_view option, Count count, uint64_t most, Target& target) {
  if (!count) return OkStatus();
  if (*count < 1 || *count > most) return BadUsage(option, " is from 1 to ", most);
  target = static_cast<uint64_t>(*count);
  return OkStatus();
}

void PrepareProcess() {
  // Errors reach the user as statuses, and a stranger's handshakes should not fill the log.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);  // The system's, as other programs use.
  std::signal(SIGXFSZ, SIG_IGN);  // Past `ulimit -f`, a write then fails as on a full disk.
  // Pieces come and go by the thousand, and sums with each round. One heap that keeps its pages
  // saves faulting them in anew, and lets any thread reuse what another has freed.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

struct Connection {
  std::string address;
  std::string tls;
  bool insecure = false;
  std::string retry;

  // Adds the options that all commands with a connection have.
  std::vector<Option> With(std::vector<Option> options) {
    options.push_back(
        {"--tls", &tls, "A folder with ca.crt, tls.crt and tls.key, as from `aggrex certify`"});
    options.push_back({"--insecure", &insecure, "No TLS; on loopback only"});
    return options;
  }
  Option Server() { return {"--server", &address, "HOST:PORT", true}; }
  Option Retry() {
    return {"--retry", &retry, "Seconds to go on trying without the server (default: 60)"};
  }

  StatusOr<net::Remote> Open() const {
    PrepareProcess();
    net::Remote remote;
    AGGREX_TRY(ReadNumber("--retry", retry, 0, kMaxSeconds, remote.patience));
    AGGREX_ASSIGN(remote.endpoint, net::Endpoint::Parse(address, tls, insecure));
    return remote;
  }
};

Command Describe(const NetworkCommand& command, std::vector<Option> options,
                 std::function<Status(Registry&)> run) {
  auto run_and_leave = [run = std::move(run)](Registry& registry) {
    Status status = run(registry);
    // After TLS, gRPC's own exit handler can sleep for a second. This one runs before it.
    on_exit(
        [](int exit_status, void*) {
          std::fflush(nullptr);
          std::_Exit(exit_status);
        },
        nullptr);
    return status;
  };
  return {command.name, command.help, std::move(options), std::move(run_and_leave)};
}

struct ServeArguments : Connection {
  net::Settings settings;
  Count clients, min_clients, memory, max_transfers, rounds, max_bytes;
  std::string deadline, max_weight, stall, max_time, linger;

  StatusOr<net::Settings> Check() const {
    net::Settings made = settings;
    if (made.spec.empty()) made.spec = made.asynchronous ? "staleness | mean" : "mean";
    AGGREX_TRY(ReadCount("--clients", clients, kMaxClients, made.clients));
    made.min_clients = made.clients;
    AGGREX_TRY(ReadCount("--min-clients", min_clients, made.clients, made.min_clients));
    AGGREX_TRY(ReadCount("--rounds", rounds, INT32_MAX, made.rounds));
    AGGREX_TRY(ReadCount("--max-transfers", max_transfers, 1024, made.max_transfers));
    AGGREX_TRY(ReadCount("--max-bytes", max_bytes, INT64_MAX, made.max_bytes));
    if (memory) made.memory = std::min<uint64_t>(*memory, UINT32_MAX) << 20;
    AGGREX_TRY(ReadNumber("--deadline", deadline, 0, kMaxSeconds, made.deadline));
    AGGREX_TRY(ReadNumber("--max-weight", max_weight, kMinWeight, kMaxWeight, made.max_weight));
    AGGREX_TRY(ReadNumber("--stall", stall, 0.1, kMaxSeconds, made.stall));
    AGGREX_TRY(ReadNumber("--max-time", max_time, 0.1, kMaxSeconds, made.max_time));
    AGGREX_TRY(ReadNumber("--linger", linger, 0, kMaxSeconds, made.linger));
    if (made.deadline.has_value() != min_clients.has_value()) {
      return BadUsage("--deadline and --min-clients go together");
    }
    return made;
  }
};

Command DescribeServe() {
  const auto given = std::make_shared<ServeArguments>();
  net::Settings& settings = given->settings;
  return Describe(
      kServe,
      given->With({
          {"--listen", &given->address, "HOST:PORT; port 0 takes a free one", true},
          {"--dir", &settings.folder, "The folder that holds the run, or will", true},
          {"--model", &settings.model, "The model that a new run begins with"},
          {"--spec", &settings.spec, "The pipeline, or @FILE (default: mean)"},
          {"--clients", &given->clients, "A round closes with this many", true},
          {"--deadline", &given->deadline, "Or after this many seconds, once it has --min-clients"},
          {"--min-clients", &given->min_clients, "See --deadline"},
          {"--rounds", &given->rounds, "Stop when the folder has had this many (default: never)"},
          {"--linger", &given->linger, "Seconds to stay after the last round (default: 5)"},
          {"--async", &settings.asynchronous, "Take clients that trained from earlier rounds too"},
          {"--broadcast", &settings.broadcast, "Codecs for the model's change in each round"},
          {"--max-weight", &given->max_weight, "Larger weights count as this"},
          {"--seed", &settings.seed, "Fixes the randomness of codecs (default: fresh)"},
          {"--buffers", &settings.buffers, "A glob of more tensors to treat as running statistics"},
          {"--state-dict", &settings.state_dict, "The key under which --model keeps the model"},
          {"--executor", &settings.executor, "How the work is run (default: threads)"},
          {"--memory", &given->memory, "MiB for folding clients in as they arrive (default: 1024)"},
          {"--max-transfers", &given->max_transfers,
           "Uploads at a time, and as many downloads; others wait (default: 32)"},
          {"--max-bytes", &given->max_bytes, "Of one upload (default: 16 a value, plus 1 MiB)"},
          {"--stall", &given->stall, "Seconds that a client may take for 256 KiB (default: 60)"},
          {"--max-time", &given->max_time, "Seconds that it may take for a call (default: 3600)"},
      }),
      [given](Registry& registry) -> Status {
        AGGREX_ASSIGN(const net::Settings checked, given->Check());
        AGGREX_ASSIGN(const net::Remote own, given->Open());
        return net::Serve(registry, own.endpoint, checked);
      });
}

struct PullArguments : Connection {
  std::string output;
  Count round;
  std::string executor{kDefaultExecutor};
};

Command DescribePull() {
  const auto given = std::make_shared<PullArguments>();
  return Describe(
      kPull,
      given->With({
          given->Server(),
          {"-o,--output", &given->output, "The model; its format follows its name", true},
          {"--round", &given->round, "Wait for this round's model, or a later one"},
          {"--executor", &given->executor, "How the work is run (default: threads)"},
          given->Retry(),
      }),
      [given](Registry& registry) -> Status {
        int64_t round = 0;
        AGGREX_TRY(ReadCount("--round", given->round, INT64_MAX, round));
        AGGREX_ASSIGN(const net::Remote remote, given->Open());
        AGGREX_ASSIGN(const auto executor, MakeExecutor(registry, given->executor));
        AGGREX_ASSIGN(const net::Pulled pulled,
                      net::Pull(registry, remote, round, given->output, executor));
        Say("Pulled the model for round ", pulled.round,
            pulled.form == v1::Model::HELD         ? ", which was here already"
            : pulled.form == v1::Model::DIFFERENCE ? " as a coded difference"
                                                   : "");
        std::puts(absl::StrCat(pulled.round).c_str());
        return OkStatus();
      });
}

struct SubmitArguments : Connection {
  net::Submission submission;
  std::string weight;
  std::string executor{kDefaultExecutor};
};

Command DescribeSubmit() {
  const auto given = std::make_shared<SubmitArguments>();
  net::Submission& submission = given->submission;
  return Describe(
      kSubmit,
      given->With({
          {"MODEL", &submission.model, "The trained model", true},
          given->Server(),
          {"--client", &submission.client, "This client's id (default: its certificate's name)"},
          {"--weight", &given->weight, "Its weight (default: num_examples metadata, or 1)"},
          {"--base", &submission.base,
           "The model that it pulled and trained from (default: the server's, fetched now)"},
          {"--round", &submission.round, "The round whose model it trained from"},
          {"--masked-among", &submission.masked_among,
           "Send nothing unless it is hidden in a sum of at least this many clients"},
          {"--client-state", &submission.client_state,
           "What the client keeps between rounds: read if present, and replaced"},
          {"--state-dict", &submission.state_dict, "The key under which the files keep the model"},
          {"--executor", &given->executor, "How the work is run (default: threads)"},
          given->Retry(),
      }),
      [given](Registry& registry) -> Status {
        net::Submission checked = given->submission;
        AGGREX_TRY(ReadNumber("--weight", given->weight, kMinWeight, kMaxWeight, checked.weight));
        if (given->insecure && checked.client.empty()) return BadUsage("--insecure needs --client");
        AGGREX_ASSIGN(const net::Remote remote, given->Open());
        AGGREX_ASSIGN(const auto executor, MakeExecutor(registry, given->executor));
        AGGREX_ASSIGN(const v1::Receipt receipt, net::Submit(registry, remote, checked, executor));
        Say("Client ", Quote(receipt.client()), receipt.repeated() ? " already" : "",
            " counts in round ", receipt.round(),
            receipt.has_weight() ? " with weight " + NumberText(receipt.weight()) : "");
        return OkStatus();
      });
}

Command DescribeStatus() {
  const auto given = std::make_shared<Connection>();
  return Describe(kStatus, given->With({given->Server()}), [given](Registry&) -> Status {
    AGGREX_ASSIGN(const net::Remote remote, given->Open());
    AGGREX_ASSIGN(const v1::ServerStatus status, net::AskStatus(remote.endpoint));
    std::string json;
    AGGREX_TRY(
        google::protobuf::util::MessageToJsonString(status, &json,
                                                    {.add_whitespace = true,
                                                     .always_print_fields_with_no_presence = true,
                                                     .preserve_proto_field_names = true}));
    std::fputs(json.c_str(), stdout);
    return OkStatus();
  });
}

struct CertifyArguments {
  net::Issue issue;
  Count days;
};

Command DescribeCertify() {
  const auto given = std::make_shared<CertifyArguments>();
  net::Issue& issue = given->issue;
  return Describe(
      kCertify,
      {
          {"--dir", &issue.folder, "The authority's folder; it is made if it is new", true},
          {"--host", &issue.hosts, "A name or address of the server; may be repeated"},
          {"--client", &issue.clients, "A client's id; may be repeated"},
          {"--days", &given->days, "How long the certificates last (default: 365)"},
      },
      [given](Registry&) -> Status {
        net::Issue& checked = given->issue;
        AGGREX_TRY(ReadCount("--days", given->days, 3650, checked.days));
        if (checked.hosts.empty() && checked.clients.empty()) {
          return BadUsage("give --host for the server's certificate, or --client for a client's");
        }
        PrepareProcess();
        AGGREX_ASSIGN(const std::vector<std::string> folders, net::Certify(checked));
        for (const std::string& folder : folders) Say("Wrote ", folder);
        return OkStatus();
      });
}

const bool kAdded = AddCommand(DescribeServe()) && AddCommand(DescribePull()) &&
                    AddCommand(DescribeSubmit()) && AddCommand(DescribeStatus()) &&
                    AddCommand(DescribeCertify());

}  // namespace
}  // namespace aggrex::cli
