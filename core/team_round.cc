#include "core/team_round.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/fingerprint.h"

namespace aggrex {
namespace {

std::span<char> BytesOf(const Array& array) {
  return {reinterpret_cast<char*>(array.data.get()), array.size * Width(array.dtype)};
}

}  // namespace

Status BroadcastState(Team& team, State& state) {
  std::string bytes;
  if (team.leads()) AGGREX_TRY(state.Write(*StringSink(bytes)));
  AGGREX_TRY(team.Broadcast(bytes));
  if (team.leads()) return OkStatus();
  AGGREX_ASSIGN(state, State::Read(OwnBytes(std::move(bytes))));
  return OkStatus();
}

Status AlignWithLeader(Team& team, RoundSetup& setup) {
  const Pipeline& pipeline = *setup.pipeline;
  RoundContext& context = setup.context;
  AGGREX_TRY(team.CheckSame(
      absl::StrCat(pipeline.spec().ToString(), Pack(pipeline.options().buffers),
                   static_cast<int>(setup.options.deltas), pipeline.type().Serialize()),
      "the pipeline or the model's tensors"));
  const CheckpointPtr& base = setup.options.base;
  AGGREX_ASSIGN(const uint64_t held, base ? Fingerprint(*base, *context.executor) : 0);
  AGGREX_TRY(team.CheckSame(absl::StrCat(held), "the base"));

  AGGREX_ASSIGN(context.seed, team.Sum(team.leads() ? context.seed : 0));
  State parameters{.record = context.parameters};
  AGGREX_TRY(BroadcastState(team, parameters));
  context.parameters = std::move(parameters.record);
  return OkStatus();
}

Status MeasureTraffic(Team& team, Findings& findings) {
  AGGREX_ASSIGN(const auto counts, team.Gather(absl::StrCat(team.bytes_sent())));
  if (!team.leads()) return OkStatus();
  std::map<std::string, double> sent;
  for (int rank = 0; rank < team.size(); ++rank) sent[absl::StrCat(rank)] = std::stod(counts[rank]);
  // The traffic follows the clients, so privacy does not cover it.
  Measurements& measured = findings.diagnostics ? *findings.diagnostics : findings.measurements;
  measured["team"] = {{"ranks", int64_t{team.size()}}, {"bytes_sent", std::move(sent)}};
  return OkStatus();
}

CoordinateSplit::CoordinateSplit(Team& team, RoundContext& round, size_t blocks)
    : team_(team), round_(round), local_(*round.executor), own_(team.Share(blocks)) {
  round_.executor = this;
}

CoordinateSplit::~CoordinateSplit() { round_.executor = &local_; }

template <typename Work>
auto CoordinateSplit::Apart(Work work) {
  ++depth_;
  const absl::Cleanup back = [this, list = Client::ListNewIn(nullptr)] {
    Client::ListNewIn(list);
    --depth_;
  };
  return work();
}

Status CoordinateSplit::ForEach(size_t count, Task task) {
  return Apart([&] { return local_.ForEach(count, task); });
}

StatusOr<Statistic> CoordinateSplit::Survey(std::span<const Block> blocks, size_t sums,
                                            size_t maxima, Pass pass) {
  // Tasks run in no fixed order, so members cannot meet within one.
  if (depth_ > 0) return local_.Survey(blocks, sums, maxima, pass);
  const auto from = [&](size_t index) {
    return std::ranges::lower_bound(blocks, index, {},
                                    [](const Block& block) -> size_t { return block.index; });
  };
  ForgetNews();
  AGGREX_ASSIGN(Statistic statistic,
                SurveyAmong(&team_, {from(own_.begin), from(own_.end)}, sums, maxima, pass));
  AGGREX_TRY(ShareNews(clients_));
  return statistic;
}

Status CoordinateSplit::Attempt(std::span<const Client> clients,
                                absl::FunctionRef<Status()> attempt) {
  std::vector<std::string> ids;
  for (const Client& client : clients) ids.push_back(client.id());
  AGGREX_TRY(team_.CheckSame(Pack(ids), "the clients they can read, and this reducer needs all"));
  clients_.assign(clients.begin(), clients.end());
  const std::vector<Client> originals = clients_;
  std::vector<Client>* const outer = Client::ListNewIn(&clients_);
  const Status own = attempt();
  Client::ListNewIn(outer);
  Status agreed = team_.Settle(own);
  ForgetNews();
  AGGREX_TRY(ShareNews(originals));
  return agreed;
}

Status CoordinateSplit::LastPass(absl::FunctionRef<Status()> pass) {
  AGGREX_ASSIGN(auto arrays, AlignNewArrays());
  ForgetNews();
  AGGREX_TRY(pass());
  AGGREX_TRY(ShareNews(clients_));
  for (auto& [key, before] : arrays)
    AGGREX_TRY(CollectArray(round_.next_state.arrays.at(key), std::move(before)));
  return OkStatus();
}

// What all members noted alike is no news.
void CoordinateSplit::ForgetNews() const {
  for (const Client& client : clients_) client.TakeNews();
}

Status CoordinateSplit::ShareNews(std::span<const Client> clients) {
  std::vector<std::string> own;
  for (const Client& client : clients) own.push_back(client.TakeNews());
  AGGREX_ASSIGN(const auto all, team_.AllGather(Pack(own)));
  for (int rank = 0; rank < team_.size(); ++rank) {
    const std::vector<std::string_view> news = Unpack(all[rank]);
    if (news.size() != clients.size()) return Failure("a stage made other clients at rank ", rank);
    for (size_t i = 0; rank != team_.rank() && i < news.size(); ++i) clients[i].MergeNews(news[i]);
  }
  return OkStatus();
}

// Only a stage knows which part of its array goes with which block. So all members start from the
// same bytes, and the bits that any of them changes are the result.
StatusOr<std::map<std::string, std::string>> CoordinateSplit::AlignNewArrays() {
  std::map<std::string, std::string> arrays;
  for (const auto& [key, array] : round_.next_state.arrays) {
    const auto old = round_.state.arrays.find(key);
    if (old != round_.state.arrays.end() && old->second.data == array.data) continue;
    const std::span<char> bytes = BytesOf(array);
    std::string& before = arrays[key];
    if (team_.leads()) before.assign(bytes.begin(), bytes.end());
    AGGREX_TRY(team_.Broadcast(before));
    if (before.size() != bytes.size()) return Failure("the state's arrays differ between ranks");
    std::ranges::copy(before, bytes.begin());
  }
  return arrays;
}

Status CoordinateSplit::CollectArray(const Array& array, std::string before) {
  const std::span<char> bytes = BytesOf(array);
  std::ranges::transform(bytes, before, bytes.begin(), std::bit_xor());
  const auto merge = [&](std::string_view changed) {
    std::ranges::transform(bytes, changed, bytes.begin(), std::bit_or());
    return OkStatus();
  };
  AGGREX_TRY(team_.Reduce([&] { return std::string(bytes.begin(), bytes.end()); }, merge));
  std::ranges::transform(bytes, before, bytes.begin(), std::bit_xor());
  return OkStatus();
}

}  // namespace aggrex
