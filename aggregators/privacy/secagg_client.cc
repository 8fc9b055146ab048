#include "aggregators/privacy/secagg_client.h"

#include <set>

#include "aggregators/privacy/secagg.h"
#include "core/executor.h"

namespace aggrex::secagg {
namespace {

template <typename... Parts>
Status Unsafe(const Parts&... parts) {
  return Failure("the client leaves the masked round: ", parts...);
}

class SecAggClient final : public ProtocolClient {
 public:
  SecAggClient(const Tolerance& tolerance, std::string_view context)
      : tolerance_(tolerance), context_(crypto::Hash({AsBytes(context)})) {}

  size_t cohort() const override { return graph_.clients; }
  size_t fewest_summed() const override { return graph_.fewest_summed; }
  bool wants_summand() const override { return next_.step == Step::kMask; }
  bool done() const override { return next_.step == Step::kOver; }

  StatusOr<std::string> Respond(std::string_view request, const Summand* summand) override {
    if (done()) return Failure("the client's part in this masked round is over");
    if (wants_summand() && !summand) return BadUsage("this request needs the client's input");
    if (next_.step == Step::kAdvertise) return Advertise(request);
    AGGREX_ASSIGN(const crypto::Bytes body, ReadBody(request, next_));
    StatusOr<std::string> reply = next_.step == Step::kShare  ? Share(body)
                                  : next_.step == Step::kMask ? Mask(body, *summand)
                                                              : Unmask(body);
    next_.step = reply.ok() ? Step(static_cast<uint8_t>(next_.step) + 1) : Step::kOver;
    if (done()) {
      secrets_ = {};
      peers_.clear();
    }
    return reply;
  }

  std::string Save() const override {
    if (next_.step == Step::kAdvertise) return "";
    std::string saved = BeginMessage(next_, sizeof secrets_ + peers_.size() * sizeof(Peer));
    const auto rest = std::ranges::copy(crypto::BytesOf(secrets_), BodyOf(saved).begin()).out;
    std::ranges::copy(std::as_bytes(std::span(peers_)), rest);
    EndMessage(saved);
    return saved;
  }

  Status Restore(std::string_view saved) {
    AGGREX_ASSIGN(next_, ReadHeader(saved));
    AGGREX_ASSIGN(const crypto::Bytes body, ReadBody(saved, next_));
    AGGREX_ASSIGN(graph_, Graph::For(tolerance_, next_.clients));
    const size_t peers = done() ? 0 : graph_.neighbours + 1;
    if (next_.step > Step::kOver || next_.place >= next_.clients ||
        body.size() != sizeof secrets_ + peers * sizeof(Peer)) {
      return BadInput("these are not a client's saved secrets");
    }
    std::ranges::copy(body.first(sizeof secrets_), crypto::WritableBytesOf(secrets_).begin());
    AGGREX_ASSIGN(peers_, Records<Peer>(body.subspan(sizeof secrets_)));
    return OkStatus();
  }

 private:
  uint32_t place() const { return next_.place; }
  Header ReplyHeader() const {
    Header header = next_;
    header.is_reply = 1;
    return header;
  }
  Advert OwnAdvert() const {
    return {place(), crypto::KeyPair(secrets_.channel_key).public_key(),
            crypto::KeyPair(secrets_.mask_key).public_key(), Commit(next_, secrets_.seed, place())};
  }

  // The share number of each of `places`, which must be distinct holders.
  template <typename T>
  StatusOr<std::vector<uint32_t>> Numbers(const std::vector<T>& records,
                                          uint32_t T::* places) const {
    std::vector<uint32_t> numbers;
    std::vector<bool> seen(peers_.size());
    for (const T& record : records) {
      const auto number = graph_.ShareNumber(place(), record.*places);
      if (!number || !peers_[*number].present) {
        return Unsafe("the server names client ", record.*places, ", which is not its neighbour");
      }
      if (seen[*number]) return Unsafe("the server names client ", record.*places, " twice");
      seen[*number] = true;
      numbers.push_back(*number);
    }
    return numbers;
  }

  Status CheckQuorum(size_t holders) const {
    if (holders >= graph_.quorum()) return OkStatus();
    return Unsafe("too few neighbours are left: ", holders, " clients, where it needs ",
                  graph_.quorum());
  }

  StatusOr<std::string> Advertise(std::string_view request) {
    AGGREX_ASSIGN(const Header told, ReadHeader(request));
    const Header header{.place = told.place, .clients = told.clients, .binding = told.binding};
    AGGREX_ASSIGN(const crypto::Bytes body, ReadBody(request, header));
    AGGREX_ASSIGN(const std::vector<Digest> nonce, Records<Digest>(body));
    if (nonce.size() != 1 || header.place >= header.clients ||
        header.binding != Bind(context_, nonce[0], header.clients)) {
      return BadInput("the message is from another round");
    }
    // The client works the graph out itself, so a server cannot hand it a weaker one.
    AGGREX_ASSIGN(graph_, Graph::For(tolerance_, header.clients));
    next_ = header;
    secrets_ = {Key::Random(), Key::Random(), Key::Random()};
    peers_.assign(graph_.neighbours + 1, Peer{.present = 1});
    std::string reply = Message(ReplyHeader(), std::vector{OwnAdvert()});
    next_.step = Step::kShare;
    return reply;
  }

  StatusOr<std::string> Share(crypto::Bytes body) {
    AGGREX_ASSIGN(const std::vector<Advert> adverts, Records<Advert>(body));
    AGGREX_ASSIGN(const std::vector<uint32_t> numbers, Numbers(adverts, &Advert::place));
    AGGREX_TRY(CheckQuorum(adverts.size()));
    if (!std::ranges::contains(adverts, OwnAdvert())) {
      return Unsafe("its own keys came back altered");
    }
    const crypto::KeyPair channel(secrets_.channel_key);
    const crypto::KeyPair mask(secrets_.mask_key);
    const auto key_shares = crypto::Split(secrets_.mask_key, graph_.threshold, peers_.size());
    const auto seed_shares = crypto::Split(secrets_.seed, graph_.threshold, peers_.size());
    secrets_.channel_key = secrets_.mask_key = {};

    std::ranges::fill(peers_, Peer());
    std::set<PublicKey> keys;
    std::vector<SealedShares> reply;
    for (size_t i = 0; i < adverts.size(); ++i) {
      const Advert& advert = adverts[i];
      if (!keys.insert(advert.channel).second || !keys.insert(advert.mask).second) {
        return Unsafe("client ", advert.place, " has a key that is used twice");
      }
      const Shares shares{key_shares[numbers[i]], seed_shares[numbers[i]]};
      if (advert.place == place()) {
        peers_[numbers[i]] = {.present = 1, .held = shares};
        continue;
      }
      const std::optional<Key> for_shares = channel.Agree(advert.channel);
      const std::optional<Key> for_masks = mask.Agree(advert.mask);
      if (!for_shares || !for_masks) return Unsafe("client ", advert.place, " has an invalid key");
      peers_[numbers[i]] = {1, ChannelKey(next_, *for_shares, advert.place, place()), *for_masks};
      SealedShares& sealed = reply.emplace_back(SealedShares{place(), advert.place});
      std::ranges::copy(crypto::BytesOf(shares), sealed.text.begin());
      sealed.tag = crypto::Seal(ChannelKey(next_, *for_shares, place(), advert.place), sealed.text);
    }
    return Message(ReplyHeader(), reply);
  }

  // Keeps the shares that arrived, forgets the other neighbours, and returns the masks to apply.
  StatusOr<std::vector<kernels::Mask>> OpenShares(crypto::Bytes body) {
    AGGREX_ASSIGN(const std::vector<SealedShares> inbox, Records<SealedShares>(body));
    AGGREX_ASSIGN(const std::vector<uint32_t> numbers, Numbers(inbox, &SealedShares::from));
    AGGREX_TRY(CheckQuorum(inbox.size() + 1));
    std::vector<Peer> kept(peers_.size());
    const uint32_t own = *graph_.ShareNumber(place(), place());
    kept[own] = peers_[own];
    std::vector<kernels::Mask> masks = {SelfMask(next_, secrets_.seed, place())};
    for (size_t i = 0; i < inbox.size(); ++i) {
      const Peer& peer = peers_[numbers[i]];
      const auto held = crypto::WritableBytesOf(kept[numbers[i]].held);
      std::ranges::copy(inbox[i].text, held.begin());
      if (inbox[i].to != place() || numbers[i] == own ||
          !crypto::Unseal(peer.inbound, inbox[i].tag, held)) {
        return Unsafe("the shares from client ", inbox[i].from, " were altered or are not for it");
      }
      kept[numbers[i]].present = 1;
      masks.push_back(PairMask(next_, peer.agreed, place(), inbox[i].from));
    }
    peers_ = std::move(kept);
    secrets_ = {};
    return masks;
  }

  StatusOr<std::string> Mask(crypto::Bytes body, const Summand& summand) {
    AGGREX_ASSIGN(const std::vector<kernels::Mask> masks, OpenShares(body));
    const std::vector<size_t> offsets = PackedOffsets(summand.runs);
    std::string reply = BeginMessage(ReplyHeader(), offsets.back());
    std::byte* packed = BodyOf(reply).data();
    const auto mask_run = [&](size_t i, Arena& scratch) {
      const Run& run = summand.runs[i];
      const std::span<uint64_t> words = scratch.Allocate<uint64_t>(run.size);
      AGGREX_TRY(summand.read(i, words, scratch));
      kernels::ApplyMasks(masks, i, run.bits, words);
      kernels::Pack(words, run.bits, packed + offsets[i]);
      return OkStatus();
    };
    const size_t last = summand.runs.size() - 1;
    AGGREX_TRY(summand.executor.ForEach(last, mask_run));
    Arena scratch;
    AGGREX_TRY(mask_run(last, scratch));
    EndMessage(reply);
    return reply;
  }

  // Each client is named once, and this runs once, so never both shares of one client come out.
  StatusOr<std::string> Unmask(crypto::Bytes body) {
    AGGREX_ASSIGN(const std::vector<Question> questions, Records<Question>(body));
    AGGREX_ASSIGN(const std::vector<uint32_t> numbers, Numbers(questions, &Question::place));
    std::vector<Answer> answers;
    size_t summed = 0;
    for (size_t i = 0; i < questions.size(); ++i) {
      if (questions[i].place == place() && !questions[i].summed) {
        return Unsafe("the server lists it as dropped");
      }
      const Shares& held = peers_[numbers[i]].held;
      answers.push_back(questions[i].summed ? held.seed : held.mask_key);
      summed += questions[i].summed != 0;
    }
    AGGREX_TRY(CheckQuorum(summed));
    if (graph_.complete() && summed < graph_.fewest_summed) {
      return Unsafe("too few clients are in the sum: ", summed, " of ", graph_.fewest_summed);
    }
    return Message(ReplyHeader(), answers);
  }

  Tolerance tolerance_;
  Digest context_;
  Header next_;  // Of the request to come.
  Graph graph_;
  ClientSecrets secrets_;
  std::vector<Peer> peers_;
};

}  // namespace

StatusOr<std::unique_ptr<ProtocolClient>> SecAgg::Join(std::string_view context,
                                                       std::string_view saved) const {
  auto client = std::make_unique<SecAggClient>(tolerance_, context);
  if (!saved.empty()) AGGREX_TRY(client->Restore(saved));
  return client;
}

}  // namespace aggrex::secagg
