#include "core/masked_round.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/text.h"

namespace aggrex {
namespace {

// The first request, and a saved client: the round file's length, the round file, and the rest.
std::string Framed(std::string_view announcement, std::string_view rest) {
  const uint64_t size = announcement.size();
  return absl::StrCat(AsText(std::as_bytes(std::span(&size, 1))), announcement, rest);
}

StatusOr<std::pair<std::string_view, std::string_view>> Unframed(std::string_view bytes) {
  uint64_t size = UINT64_MAX;
  if (bytes.size() >= sizeof size) {
    std::memcpy(&size, bytes.data(), sizeof size);
    bytes.remove_prefix(sizeof size);
  }
  if (size > bytes.size()) return BadInput("this does not begin a masked round");
  return std::pair(bytes.substr(0, size), bytes.substr(size));
}

// Side values and the weight travel in the last run, as 128-bit fixed-point numbers in four words.
namespace side_words {

constexpr size_t kLimbs = 4;
constexpr double kUnit = 0x1p52;

// Under differential privacy not even their sums may reach the server.
size_t Count(const Pipeline& pipeline) {
  return pipeline.Any(&Traits::adds_noise) ? 0 : pipeline.sides().size() + 1;
}

void Encode(const Client& client, std::span<uint64_t> out) {
  for (size_t i = 0; i < out.size() / kLimbs; ++i) {
    const double value = i == 0 ? client.weight() : client.side(i - 1).value_or(0);
    const Int128 fixed = std::clamp(std::round(value * kUnit), -0x1p126, 0x1p126);
    const Uint128 shifted = Uint128(fixed) + (Uint128{1} << 127);
    for (size_t limb = 0; limb < kLimbs; ++limb)
      out[i * kLimbs + limb] = uint32_t(shifted >> 32 * limb);
  }
}

double Decode(const uint64_t* sums, size_t clients) {
  const Uint128 low = sums[0] + (Uint128{sums[1]} << 32);
  const Int128 high =
      sums[2] + (Int128{sums[3]} << 32) - (Int128(clients) << 63) + Int128(low >> 64);
  return (static_cast<long double>(high) * 0x1p64L + static_cast<uint64_t>(low)) / kUnit;
}

}  // namespace side_words

// The sum that masks each block. All of them agree on the protocol.
struct Coverage {
  std::vector<const InteractiveSum*> by_block;
  const Protocol* protocol = nullptr;

  static StatusOr<Coverage> Of(const Pipeline& pipeline) {
    Coverage coverage{std::vector<const InteractiveSum*>(pipeline.blocks().size())};
    for (const StageInfo& stage : pipeline.stages()) {
      const InteractiveSum* sum = stage.process ? stage.process->interactive() : nullptr;
      if (!sum) continue;
      if (coverage.protocol && coverage.protocol->ToString() != sum->protocol().ToString()) {
        return BadUsage("the secure sums of a masked round must agree, but one has ",
                        coverage.protocol->ToString(), " and another ", sum->protocol().ToString());
      }
      coverage.protocol = &sum->protocol();
      for (const Block& block : stage.process->blocks()) coverage.by_block[block.index] = sum;
    }
    if (!coverage.protocol)
      return BadUsage("the pipeline has no secure_sum, so nothing would be masked");
    for (const Block& block : pipeline.blocks()) {
      if (coverage.by_block[block.index]) continue;
      return BadUsage(block.TensorAt(0),
                      " would travel without a mask: give its route a secure_sum");
    }
    if (!std::ranges::all_of(pipeline.sides(),
                             [](Side side) { return side.combine == Side::kSum; })) {
      return BadUsage(
          "a stage needs the least or greatest of the clients' values, which masks hide");
    }
    return coverage;
  }

  StatusOr<std::vector<Run>> Runs(const Pipeline& pipeline, size_t clients) const {
    std::vector<Run> runs;
    for (const Block& block : pipeline.blocks()) {
      AGGREX_ASSIGN(runs.emplace_back(), by_block[block.index]->RunOf(block, clients));
    }
    runs.push_back({side_words::Count(pipeline) * side_words::kLimbs,
                    32 + static_cast<int>(std::bit_width(clients))});
    return runs;
  }
};

}  // namespace

StatusOr<std::unique_ptr<MaskedRound>> MaskedRound::Start(PipelinePtr pipeline, const State& state,
                                                          RoundOptions options,
                                                          std::vector<std::string> clients) {
  std::unique_ptr<MaskedRound> round(new MaskedRound());
  for (const std::string& id : clients) {
    if (!round->numbers_.emplace(id, round->numbers_.size()).second) {
      return BadUsage("client ", Quote(id), " is invited twice");
    }
  }
  round->ids_ = std::move(clients);
  AGGREX_ASSIGN(const Coverage coverage, Coverage::Of(*pipeline));
  AGGREX_ASSIGN(round->runs_, coverage.Runs(*pipeline, round->ids_.size()));
  AGGREX_ASSIGN(const RoundFile file, RoundFile::Prepare(pipeline, state, options));
  AGGREX_TRY(file.Write(*StringSink(round->announcement_)));
  options.seed = file.seed;
  AGGREX_ASSIGN(round->setup_, RoundSetup::Prepare(std::move(pipeline), state, std::move(options)));
  RoundContext& context = round->setup_->context;
  context.next_state = context.state;
  AGGREX_ASSIGN(round->server_, coverage.protocol->Serve(round->announcement_, round->ids_.size(),
                                                         round->runs_, *context.executor));
  return round;
}

bool MaskedRound::done() const {
  const std::lock_guard lock(mutex_);
  return server_->done();
}

bool MaskedRound::wants_inputs() const {
  const std::lock_guard lock(mutex_);
  return server_->wants_summands();
}

std::vector<std::string> MaskedRound::Awaited() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> awaited;
  for (size_t i = 0; i < ids_.size(); ++i) {
    if (server_->Awaits(i)) awaited.push_back(ids_[i]);
  }
  return awaited;
}

StatusOr<size_t> MaskedRound::Number(const std::string& client) const {
  const auto found = numbers_.find(client);
  if (found == numbers_.end()) return BadInput("client ", Quote(client), " was not invited");
  return found->second;
}

StatusOr<std::string> MaskedRound::Request(const std::string& client) const {
  const std::lock_guard lock(mutex_);
  AGGREX_ASSIGN(const size_t number, Number(client));
  if (!server_->Awaits(number)) return BadInput("nothing is wanted of client ", Quote(client));
  std::string request = server_->Request(number);
  return announcement_.empty() ? request : Framed(announcement_, request);
}

Status MaskedRound::Receive(const std::string& client, std::string_view reply) {
  const std::lock_guard lock(mutex_);
  AGGREX_ASSIGN(const size_t number, Number(client));
  const Status received = server_->Receive(number, reply);
  if (server_->Awaits(number)) {
    faults_[number] = received.message();
  } else if (received.ok()) {
    faults_.erase(number);
  }
  return At(received, "client ", Quote(client));
}

Status MaskedRound::Advance() {
  const std::lock_guard lock(mutex_);
  announcement_.clear();
  return server_->Advance();
}

StatusOr<RoundResult> MaskedRound::Finish(Sink& output) {
  const std::lock_guard lock(mutex_);
  if (!server_->done() || std::exchange(finished_, true)) {
    return BadUsage("a masked round is finished once, after its last exchange has succeeded");
  }
  const Pipeline& pipeline = *setup_->pipeline;
  std::vector<RoundResult::Accepted> accepted;
  std::vector<RoundResult::Rejected> rejected;
  for (size_t i = 0; i < ids_.size(); ++i) {
    if (server_->Summed(i)) {
      accepted.push_back({ids_[i]});
    } else {
      rejected.push_back({ids_[i], faults_.try_emplace(i, "it dropped out").first->second});
    }
  }

  const size_t clients = accepted.size();
  Totals totals{static_cast<int64_t>(clients), static_cast<double>(clients),
                std::vector<Tally>(pipeline.sides().size())};
  std::vector<uint64_t> sides(runs_.back().size);
  server_->ReadSum(runs_.size() - 1, sides);
  for (size_t i = 0; i < side_words::Count(pipeline); ++i) {
    const double sum = side_words::Decode(&sides[i * side_words::kLimbs], clients);
    i == 0 ? void(totals.weight = sum) : totals.sides[i - 1].Add(Side::kSum, sum);
  }

  RoundContext& context = setup_->context;
  context.locals[UnmaskedSum::kLocal] = UnmaskedSum{server_.get(), clients};
  AGGREX_TRY(pipeline.process().Admit(context, {}));
  AGGREX_TRY(context.executor->ForEach(pipeline.blocks().size(), [&](size_t i, Arena& scratch) {
    const Block& block = pipeline.blocks()[i];
    Aggregate sum{scratch.Allocate<double>(block.is_float() ? block.size : 0),
                  scratch.Allocate<Int128>(block.is_float() ? 0 : block.size)};
    AGGREX_TRY(pipeline.process().Zero(context, block, scratch)->Report(sum, scratch));
    return setup_->Emit(block, sum, clients, output, scratch);
  }));
  AGGREX_ASSIGN(RoundResult result, setup_->Conclude(totals));
  result.accepted = std::move(accepted);
  result.rejected = std::move(rejected);
  // A codec's sizes are those of a message that did not travel.
  for (const StageInfo& stage : pipeline.stages()) {
    if (stage.traits.encodes) result.findings.measurements[stage.stage.label].clear();
  }
  // Diagnostics would come from side values, which clients did not send.
  if (result.findings.diagnostics) result.findings.diagnostics->clear();
  return result;
}

StatusOr<std::unique_ptr<MaskedClient>> MaskedClient::Create(Registry& registry, Demands demands,
                                                             std::string_view saved) {
  std::unique_ptr<MaskedClient> client(new MaskedClient(registry, std::move(demands)));
  if (saved.empty()) return client;
  AGGREX_ASSIGN(const auto parts, Unframed(saved));
  AGGREX_TRY(client->Join(parts.first, parts.second));
  return client;
}

std::string MaskedClient::Save() const {
  return client_ ? Framed(announcement_, client_->Save()) : "";
}

Status MaskedClient::Join(std::string_view announcement, std::string_view saved) {
  announcement_ = announcement;
  AGGREX_ASSIGN(file_, RoundFile::Read(BorrowBytes(announcement_)));
  AGGREX_ASSIGN(pipeline_, file_.BuildPipeline(registry_));
  if (!demands_.spec.empty()) {
    AGGREX_ASSIGN(const Spec demanded, LoadSpec(registry_, demands_.spec));
    if (demanded.ToString(StageSpec::Defaults::kShow) !=
        pipeline_->spec().ToString(StageSpec::Defaults::kShow)) {
      return Failure("the client demands ", demanded.ToString(), ", but the server runs ",
                     Printable(pipeline_->spec().ToString()));
    }
  }
  AGGREX_ASSIGN(const Coverage coverage, Coverage::Of(*pipeline_));
  AGGREX_ASSIGN(client_, coverage.protocol->Join(announcement_, saved));
  return OkStatus();
}

StatusOr<std::string> MaskedClient::Greet(std::string_view request) {
  AGGREX_ASSIGN(const auto parts, Unframed(request));
  AGGREX_TRY(Join(parts.first, {}));
  AGGREX_ASSIGN(std::string reply, client_->Respond(parts.second, nullptr));
  if (client_->fewest_summed() < demands_.min_clients) {
    return Failure("the client demands a sum of at least ", demands_.min_clients,
                   " clients, but the server may open one of ", client_->fewest_summed());
  }
  return reply;
}

StatusOr<std::string> MaskedClient::Respond(std::string_view request, const Input* input,
                                            RoundOptions options) {
  if (wants_input() && input) return Contribute(request, *input, std::move(options));
  if (client_) return client_->Respond(request, nullptr);
  StatusOr<std::string> reply = Greet(request);
  if (!reply.ok()) client_.reset();
  return reply;
}

StatusOr<std::string> MaskedClient::Contribute(std::string_view request, const Input& input,
                                               RoundOptions options) {
  const Pipeline& pipeline = *pipeline_;
  AGGREX_ASSIGN(const Coverage coverage, Coverage::Of(pipeline));
  AGGREX_ASSIGN(const std::vector<Run> runs, coverage.Runs(pipeline, client_->cohort()));
  AGGREX_ASSIGN(const std::shared_ptr<RoundSetup> setup, file_.Join(pipeline_, std::move(options)));
  Input own = input;
  // A client cannot know beforehand whether the pipeline weighs.
  if (!pipeline.Any(&Traits::weighted)) own.weight.reset();
  AGGREX_TRY(CheckWeight(own.weight.value_or(1)));
  AGGREX_ASSIGN(Client client, setup->MakeClient(own));

  RoundContext& context = setup->context;
  AGGREX_TRY(pipeline.process().Work(context, {&client, 1}));
  AGGREX_TRY(client.verdict());
  if (pipeline.Any(&Traits::encodes)) {
    // What a server would do with a shared rotation's message before the sum happens here.
    context.next_state = context.state;
    AGGREX_TRY(pipeline.process().Admit(context, {&client, 1}));
  }
  const auto read = [&](size_t run, std::span<uint64_t> out, Arena& scratch) {
    if (run < pipeline.blocks().size()) {
      coverage.by_block[run]->Encode(context, pipeline.blocks()[run], client, out, scratch);
      return OkStatus();
    }
    side_words::Encode(client, out);
    return client.verdict();
  };
  const Summand summand{runs, read, *context.executor};
  return client_->Respond(request, &summand);
}

}  // namespace aggrex
