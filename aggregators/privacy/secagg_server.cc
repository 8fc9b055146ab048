#include <numeric>
#include <set>

#include "aggregators/privacy/secagg.h"
#include "aggregators/privacy/wire.h"
#include "core/executor.h"

namespace aggrex::secagg {
namespace {

// For std::shuffle.
struct SecureBits {
  using result_type = uint64_t;
  static constexpr uint64_t min() { return 0; }
  static constexpr uint64_t max() { return UINT64_MAX; }
  uint64_t operator()() { return crypto::Secret<uint64_t>::Random().value; }
};

class SecAggServer final : public ProtocolServer {
 public:
  SecAggServer(const Graph& graph, std::string_view context, std::vector<Run> runs,
               Executor& executor)
      : graph_(graph),
        runs_(std::move(runs)),
        offsets_(PackedOffsets(runs_)),
        executor_(executor),
        places_(graph.clients),
        members_(graph.clients),
        sums_(runs_.size()) {
    crypto::Randomize(nonce_);
    round_.clients = graph.clients;
    round_.binding = Bind(crypto::Hash({AsBytes(context)}), nonce_, graph.clients);
    std::iota(places_.begin(), places_.end(), 0);
    std::shuffle(places_.begin(), places_.end(), SecureBits());
  }

  bool wants_summands() const override { return round_.step == Step::kMask; }
  bool done() const override { return done_; }
  bool Summed(size_t client) const override { return Passed(places_[client], Step::kMask); }

  bool Awaits(size_t client) const override {
    return round_.step != Step::kOver && members_[places_[client]].next == round_.step;
  }

  std::string Request(size_t client) const override {
    const uint32_t place = places_[client];
    const Header header = HeaderFor(place, false);
    if (round_.step == Step::kAdvertise) return Message(header, std::vector{nonce_});
    if (round_.step == Step::kMask) return Message(header, members_[place].inbox);
    if (round_.step == Step::kShare) {
      std::vector<Advert> adverts;
      for (uint32_t peer : Holders(place, Step::kAdvertise))
        adverts.push_back(members_[peer].advert);
      return Message(header, adverts);
    }
    std::vector<Question> questions;
    for (uint32_t peer : Holders(place, Step::kShare)) {
      questions.push_back({peer, Passed(peer, Step::kMask)});
    }
    return Message(header, questions);
  }

  Status Receive(size_t client, std::string_view reply) override {
    const uint32_t place = places_[client];
    if (!Awaits(client)) return BadInput("no reply is awaited: it is late or repeated");
    AGGREX_ASSIGN(const crypto::Bytes body, ReadBody(reply, HeaderFor(place, true)));
    AGGREX_TRY(round_.step == Step::kAdvertise ? TakeAdvert(place, body)
               : round_.step == Step::kShare   ? TakeShares(place, body)
               : round_.step == Step::kMask    ? TakeVector(body)
                                               : TakeAnswers(place, body));
    members_[place].next = After(round_.step);
    return OkStatus();
  }

  Status Advance() override {
    if (round_.step == Step::kOver) return Failure("the masked round is over");
    const Status status = round_.step == Step::kUnmask ? Recover() : CheckDropouts();
    done_ = status.ok() && round_.step == Step::kUnmask;
    round_.step = status.ok() ? After(round_.step) : Step::kOver;
    return status;
  }

  void ReadSum(size_t run, std::span<uint64_t> out) const override {
    std::ranges::copy(sums_[run], out.begin());
    kernels::ApplyMasks(corrections_, run, runs_[run].bits, out);
    for (uint64_t& word : out) word &= ~uint64_t{0} >> (64 - runs_[run].bits);
  }

 private:
  struct Member {
    Step next = Step::kAdvertise;  // The first step that it has not answered.
    Advert advert;
    std::vector<SealedShares> inbox;
    std::vector<crypto::NumberedShare>
        shares;  // Of its seed if it is summed, else of its mask key.
  };

  static Step After(Step step) { return Step(static_cast<uint8_t>(step) + 1); }
  bool Passed(uint32_t place, Step step) const { return members_[place].next > step; }
  Header HeaderFor(uint32_t place, bool is_reply) const {
    Header header = round_;
    header.place = place;
    header.is_reply = is_reply;
    return header;
  }
  // The holders of a client's shares that have answered `step`.
  std::vector<uint32_t> Holders(uint32_t owner, Step step) const {
    std::vector<uint32_t> holders = graph_.Holders(owner);
    std::erase_if(holders, [&](uint32_t holder) { return !Passed(holder, step); });
    return holders;
  }

  // A bad key is stopped here, where it costs only its owner: its neighbours would all leave.
  Status TakeAdvert(uint32_t place, crypto::Bytes body) {
    AGGREX_ASSIGN(const std::vector<Advert> adverts, Records<Advert>(body));
    if (adverts.size() != 1 || adverts[0].place != place) return BadInput("the keys are malformed");
    const Advert& advert = adverts[0];
    for (const PublicKey& key : {advert.channel, advert.mask}) {
      if (advert.channel == advert.mask || keys_.contains(key) || !probe_.Agree(key)) {
        return BadInput("a key is invalid or used twice");
      }
    }
    keys_.insert({advert.channel, advert.mask});
    members_[place].advert = advert;
    return OkStatus();
  }

  Status TakeShares(uint32_t place, crypto::Bytes body) {
    AGGREX_ASSIGN(const std::vector<SealedShares> outbox, Records<SealedShares>(body));
    std::vector<uint32_t> neighbours = Holders(place, Step::kAdvertise);
    std::erase(neighbours, place);
    if (!std::ranges::equal(outbox, neighbours, [&](const SealedShares& sealed, uint32_t to) {
          return sealed.from == place && sealed.to == to;
        })) {
      return BadInput("the shares are not one for each neighbour");
    }
    for (const SealedShares& sealed : outbox) members_[sealed.to].inbox.push_back(sealed);
    return OkStatus();
  }

  Status TakeVector(crypto::Bytes body) {
    if (body.size() != offsets_.back()) {
      return BadInput("the masked vector has ", body.size(), " bytes, not ", offsets_.back());
    }
    const Status added = executor_.ForEach(runs_.size(), [&](size_t i, Arena&) {
      sums_[i].resize(runs_[i].size);
      kernels::AddPacked(body.data() + offsets_[i], runs_[i].bits, sums_[i]);
      return OkStatus();
    });
    if (!added.ok()) round_.step = Step::kOver;  // Interrupted, with part of a client in the sum.
    return added;
  }

  Status TakeAnswers(uint32_t place, crypto::Bytes body) {
    AGGREX_ASSIGN(const std::vector<Answer> answers, Records<Answer>(body));
    const std::vector<uint32_t> owners = Holders(place, Step::kShare);
    if (answers.size() != owners.size()) return BadInput("the shares are not those asked for");
    for (size_t i = 0; i < owners.size(); ++i) {
      auto& shares = members_[owners[i]].shares;
      if (shares.size() == graph_.threshold) continue;
      shares.push_back({*graph_.ShareNumber(owners[i], place), answers[i]});
    }
    return OkStatus();
  }

  // Runs before any share is asked for, so a round that fails here reveals nothing.
  Status CheckDropouts() const {
    std::vector<bool> present(graph_.clients);
    for (uint32_t place = 0; place < graph_.clients; ++place) {
      present[place] = Passed(place, round_.step);
    }
    const size_t left = std::ranges::count(present, true);
    if (left < graph_.fewest_summed) {
      return Failure("too many clients dropped out of the masked sum: ", left, " of ",
                     graph_.clients, " are left, and it needs ", graph_.fewest_summed);
    }
    bool safe = graph_.Connects(present);
    for (uint32_t place = 0; safe && place < graph_.clients; ++place) {
      const size_t needed = present[place] ? graph_.quorum() : graph_.threshold;
      safe = !Passed(place, std::min(round_.step, Step::kShare)) ||
             Holders(place, round_.step).size() >= needed;
    }
    return safe ? OkStatus() : Failure("too many neighbours dropped out of the masked sum");
  }

  // What takes one client's traces out of the sum.
  StatusOr<std::vector<kernels::Mask>> Corrections(uint32_t place) const {
    const Member& member = members_[place];
    if (member.shares.size() < graph_.threshold) {
      return Failure("too many clients dropped out of the masked sum: ", member.shares.size(),
                     " sent their shares, and it needs ", graph_.threshold);
    }
    const Key secret = crypto::Combine(member.shares);
    std::vector<kernels::Mask> masks;
    if (Passed(place, Step::kMask)) {
      if (Commit(round_, secret, place) == member.advert.seed) {
        masks.push_back({SelfMask(round_, secret, place).key, true});
      }
    } else if (const crypto::KeyPair pair(secret); pair.public_key() == member.advert.mask) {
      // The masks that it would have applied cancel those that its neighbours did.
      for (uint32_t peer : Holders(place, Step::kMask)) {
        masks.push_back(PairMask(round_, *pair.Agree(members_[peer].advert.mask), place, peer));
      }
    }
    if (masks.empty()) return Failure("a client sent a wrong share, so the masks cannot come off");
    return masks;
  }

  Status Recover() {
    std::vector<std::vector<kernels::Mask>> masks(graph_.clients);
    AGGREX_TRY(executor_.ForEach(graph_.clients, [&](size_t place, Arena&) -> Status {
      if (!Passed(place, Step::kShare)) return OkStatus();
      AGGREX_ASSIGN(masks[place], Corrections(place));
      return OkStatus();
    }));
    for (const auto& some : masks) corrections_.append_range(some);
    return OkStatus();
  }

  const Graph graph_;
  const std::vector<Run> runs_;
  const std::vector<size_t> offsets_;
  Executor& executor_;
  const crypto::KeyPair probe_{Key::Random()};
  Digest nonce_;
  Header round_;
  bool done_ = false;
  std::vector<uint32_t> places_;  // By client.
  std::vector<Member> members_;   // By place.
  std::set<PublicKey> keys_;
  std::vector<std::vector<uint64_t>> sums_;  // By run.
  std::vector<kernels::Mask> corrections_;
};

}  // namespace

StatusOr<std::unique_ptr<ProtocolServer>> SecAgg::Serve(std::string_view context, size_t clients,
                                                        std::vector<Run> runs,
                                                        Executor& executor) const {
  AGGREX_ASSIGN(const Graph graph, Graph::For(tolerance_, clients));
  return std::make_unique<SecAggServer>(graph, context, std::move(runs), executor);
}

}  // namespace aggrex::secagg
