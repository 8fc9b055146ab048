#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "aggregators/privacy/secagg_client.h"
#include "aggregators/privacy/test_session.h"

namespace aggrex::secagg {
namespace {

constexpr Tolerance kLoose = {.dropouts = 0.3, .colluders = 0.05, .min_clients = 3};

void ExpectOk(const Status& status) { EXPECT_TRUE(status.ok()) << status; }
void ExpectError(const Status& status, const char* text) {
  EXPECT_THAT(std::string(status.message()), testing::HasSubstr(text));
}

template <typename T>
std::vector<T> RecordsOf(std::string_view message) {
  return *Records<T>(*ReadBody(message, *ReadHeader(message)));
}

TEST(Graph, HasTheSmallestSafeRing) {
  struct Row {
    int64_t clients;
    double dropouts;
    uint32_t neighbours, threshold;
  };
  // The rings were computed independently of this code.
  for (const Row& row : {Row{1000, 0.05, 34, 18},
                         {1000, 0.3, 76, 25},
                         {10000, 0.05, 38, 21},
                         {10000, 0.3, 92, 30},
                         {100, 0.3, 99, 70},
                         {3, 0.3, 2, 3}}) {
    const Graph graph = *Graph::For({row.dropouts, 0.05, 3}, row.clients);
    EXPECT_EQ(std::pair(graph.neighbours, graph.threshold),
              std::pair(row.neighbours, row.threshold));
  }
  ExpectError(Graph::For(kLoose, 2).status(), "would expose them");
  ExpectError(Graph::For({.min_clients = 3, .threshold = 5}, 10).status(), "more than half");
}

TEST(Graph, TwoWideGapsCutARing) {
  const Graph ring{.clients = 12, .neighbours = 4};
  std::vector<bool> present(12, true);
  present[0] = present[11] = present[5] = false;
  EXPECT_TRUE(ring.Connects(present));
  present[6] = false;
  EXPECT_FALSE(ring.Connects(present));
}

// Client i leaves before step `leaves(i)`.
void ExpectExactSum(size_t count, const Tolerance& tolerance, std::function<int(size_t)> leaves) {
  Session session(count, tolerance);
  session.input = [](size_t client, size_t run, size_t i) {
    return (client * 1000003 + i * 7919 + 1) * 0x9E3779B97F4A7C15 >> (run ? 17 : 54);
  };
  for (int step = 0; step < 4; ++step) {
    ExpectOk(session.Exchange([&](size_t i) { return leaves(i) > step; }));
  }
  ASSERT_TRUE(session.server->done());
  for (size_t run = 0; run < session.runs.size(); ++run) {
    std::vector<uint64_t> sum(session.runs[run].size), plain = sum;
    session.server->ReadSum(run, sum);
    for (size_t client = 0; client < count; ++client) {
      ASSERT_EQ(session.server->Summed(client), leaves(client) > 2);
      for (size_t i = 0; leaves(client) > 2 && i < sum.size(); ++i) {
        plain[i] += session.input(client, run, i);
      }
    }
    EXPECT_EQ(sum, plain) << count << " clients";
  }
}

TEST(SecAgg, SumsExactlyWithDropoutsAtEveryStep) {
  for (int step = 0; step <= 4; ++step) {
    ExpectExactSum(3, {.min_clients = 2, .threshold = 2}, [&](size_t i) { return i ? 4 : step; });
    ExpectExactSum(4, kLoose, [&](size_t i) { return i ? 4 : step; });
  }
  ExpectExactSum(14, kLoose, [](size_t i) { return i; });
  ExpectExactSum(101, {0.1, 0.05, 3}, [](size_t i) { return i / 2; });
  ExpectExactSum(1000, {0.02, 0.01, 3}, [](size_t i) { return i / 5; });
}

TEST(SecAgg, TooManyDropoutsEndTheRoundBeforeAnyShareIsAskedFor) {
  for (Step step : {Step::kAdvertise, Step::kShare, Step::kMask, Step::kUnmask}) {
    Session session(10, kLoose);
    ExpectOk(session.RunTo(step));
    ExpectError(session.Exchange([](size_t i) { return i >= 4; }), "too many clients dropped out");
    for (size_t i = 0; i < 10; ++i) EXPECT_FALSE(session.server->Awaits(i));
    ExpectError(session.server->Advance(), "is over");
    EXPECT_FALSE(session.server->done());
  }
}

// The server's view of a round on inputs of zero, in which client 0 colludes with it and client 1
// sends its input too late. It strips every mask that it can work out.
class CuriousServer {
 public:
  static constexpr size_t kClients = 7;
  static constexpr size_t kColluder = 0;
  static constexpr size_t kLate = 1;
  static constexpr Run kRun = {8192, 8};
  enum class Without { kNothing, kSelfMasks, kPairMasks };

  CuriousServer() : session_(kClients, kLoose, {kRun}) {
    ExpectOk(session_.RunTo(Step::kMask));
    for (const auto& client : session_.clients) saved_.push_back(client->Save());
    const std::string late = *session_.Respond(kLate, session_.server->Request(kLate));
    ExpectOk(session_.Exchange([](size_t i) { return i != kLate; }));
    EXPECT_FALSE(session_.server->Receive(kLate, late).ok());
    session_.transcript[2][kLate] = late;
    round_ = *ReadHeader(late);
    for (size_t i = 0; i < kClients; ++i) {
      if (i == kLate) continue;
      const std::string request = session_.server->Request(i);
      const auto questions = RecordsOf<Question>(request);
      const auto answers = RecordsOf<Answer>(*session_.Respond(i, request));
      for (size_t q = 0; q < questions.size(); ++q) {
        shares_[questions[q].place].push_back({AdvertOf(i).place, answers[q]});
      }
    }
  }

  // `without` first takes one kind of mask out with the client's own secrets, as a bug would.
  std::vector<uint64_t> Residual(size_t client, Without without = Without::kNothing) const {
    const uint32_t place = AdvertOf(client).place;
    std::vector<kernels::Mask> known;
    if (client != kLate) {
      known.push_back(SelfMask(round_, crypto::Combine(shares_.at(place)), place));
    } else if (without == Without::kSelfMasks) {
      known.push_back(SelfMask(round_, Saved<ClientSecrets>(client, 0).seed, place));
    }
    const crypto::KeyPair late(crypto::Combine(shares_.at(AdvertOf(kLate).place)));
    for (size_t other = 0; other < kClients; ++other) {
      const uint32_t peer = AdvertOf(other).place;
      const auto add = [&](const Key& agreed) {
        known.push_back(PairMask(round_, agreed, place, peer));
      };
      if (other == client) continue;
      if (client == kLate || other == kLate) {
        add(*late.Agree(AdvertOf(client == kLate ? other : client).mask));
      } else if (other == kColluder || without == Without::kPairMasks) {
        add(Saved<Peer>(other, sizeof(ClientSecrets) + place * sizeof(Peer)).agreed);
      }
    }
    for (kernels::Mask& mask : known) mask.subtract = !mask.subtract;
    std::vector<uint64_t> words(kRun.size);
    kernels::AddPacked(RecordsOf<std::byte>(session_.transcript[2][client]).data(), kRun.bits,
                       words);
    kernels::ApplyMasks(known, 0, kRun.bits, words);
    return words;
  }

 private:
  Advert AdvertOf(size_t client) const {
    return RecordsOf<Advert>(session_.transcript[0][client])[0];
  }
  template <typename T>
  T Saved(size_t client, size_t offset) const {
    return Records<T>(AsBytes(saved_[client]).subspan(sizeof(Header) + offset, sizeof(T)))->front();
  }

  Session session_;
  Header round_;
  std::vector<std::string> saved_;
  std::map<uint32_t, std::vector<crypto::NumberedShare>> shares_;
};

// The chi-square of a - b, on 255 degrees of freedom; chance passes 450 once in 10^12.
bool LooksUniform(const std::vector<uint64_t>& a, const std::vector<uint64_t>& b = {}) {
  std::vector<double> counts(256);
  for (size_t i = 0; i < a.size(); ++i) ++counts[(a[i] - (b.empty() ? 0 : b[i])) & 255];
  double chi_square = 0;
  for (double count : counts)
    chi_square += std::pow(count - a.size() / 256.0, 2) / (a.size() / 256.0);
  return chi_square < 450;
}

TEST(Secrecy, WhatIsLeftOfHonestInputsIsUniform) {
  const CuriousServer view, next_round;
  for (size_t i = CuriousServer::kLate; i < CuriousServer::kClients; ++i) {
    EXPECT_TRUE(LooksUniform(view.Residual(i)));
    EXPECT_TRUE(LooksUniform(view.Residual(i), next_round.Residual(i)));
    for (size_t j = CuriousServer::kLate; j < i; ++j) {
      EXPECT_TRUE(LooksUniform(view.Residual(i), view.Residual(j)));
    }
  }
}

TEST(Secrecy, FailsWithoutEitherKindOfMaskOrWithKeysUsedTwice) {
  using Without = CuriousServer::Without;
  const CuriousServer view;
  EXPECT_FALSE(LooksUniform(view.Residual(CuriousServer::kLate, Without::kSelfMasks)));
  EXPECT_FALSE(LooksUniform(view.Residual(3, Without::kPairMasks)));

  Session session(3, kLoose, {CuriousServer::kRun});
  ExpectOk(session.RunTo(Step::kMask));
  const std::string saved = session.clients[0]->Save();
  std::vector<uint64_t> uploads[2];
  for (auto& words : uploads) {
    session.clients[0] = *session.protocol.Join("round", saved);
    words.resize(CuriousServer::kRun.size);
    kernels::AddPacked(RecordsOf<std::byte>(*session.Respond(0, session.server->Request(0))).data(),
                       8, words);
  }
  EXPECT_FALSE(LooksUniform(uploads[0], uploads[1]));
}

TEST(Secrecy, RunsHaveMasksOfTheirOwn) {
  Session session(3, kLoose, {CuriousServer::kRun, CuriousServer::kRun});
  ExpectOk(session.RunTo(Step::kUnmask));
  const auto bytes = RecordsOf<uint8_t>(session.transcript[2][0]);
  const auto middle = bytes.begin() + bytes.size() / 2;
  EXPECT_TRUE(LooksUniform({bytes.begin(), middle}, {middle, bytes.end()}));
}

// Alters the request to client 0 at `step`. It must refuse, and then refuse the true request too.
// `edit` gets the records, and the positions of the client's own (if any) and of another's.
template <typename T>
void ExpectLeaves(
    Step step, const char* cause, uint32_t T::* place,
    const std::type_identity_t<std::function<void(std::vector<T>&, size_t, size_t)>>& edit) {
  Session session(6, kLoose);
  ExpectOk(session.RunTo(step));
  const std::string request = session.server->Request(0);
  const Header header = *ReadHeader(request);
  std::vector<T> records = RecordsOf<T>(request);
  const size_t own = std::ranges::find(records, header.place, place) - records.begin();
  edit(records, own, own == 0 ? 1 : 0);
  ExpectError(session.Respond(0, Message(header, records)).status(), cause);
  session.clients[0] = *session.protocol.Join("round", session.clients[0]->Save());
  ExpectError(session.Respond(0, request).status(), "is over");
}

TEST(Client, RefusesUnsafeKeys) {
  const auto expect = [](const char* cause, const auto& edit) {
    ExpectLeaves(Step::kShare, cause, &Advert::place, edit);
  };
  expect("too few neighbours", [](auto& all, size_t, size_t) { all.resize(3); });
  expect("not its neighbour", [](auto& all, size_t, size_t) { all.push_back({6}); });
  expect("twice", [](auto& all, size_t, size_t other) { all.push_back(Advert(all[other])); });
  expect("used twice",
         [](auto& all, size_t own, size_t other) { all[other].mask = all[own].mask; });
  expect("invalid key", [](auto& all, size_t, size_t other) { all[other].mask = {}; });
  expect("invalid key", [](auto& all, size_t, size_t other) { all[other].channel = {}; });
  expect("own keys", [](auto& all, size_t own, size_t) { all[own].channel[0] ^= std::byte{1}; });
  expect("own keys", [](auto& all, size_t own, size_t) { all.erase(all.begin() + own); });
}

TEST(Client, RefusesUnsafeShares) {
  const auto expect = [](const char* cause, const auto& edit) {
    ExpectLeaves(Step::kMask, cause, &SealedShares::from, edit);
  };
  expect("too few neighbours", [](auto& all, auto...) { all.resize(2); });
  expect("altered", [](auto& all, auto...) { all[0].tag[0] ^= std::byte{1}; });
  expect("altered", [](auto& all, auto...) { all[0].text[0] ^= std::byte{1}; });
  expect("altered", [](auto& all, auto...) { std::swap(all[0].from, all[1].from); });
  expect("not for it", [](auto& all, auto...) { all[0].to = all[0].from; });
  expect("not for it", [](auto& all, auto...) { all[0].from = all[0].to; });
  expect("twice", [](auto& all, auto...) { all[0] = all[1]; });
  expect("not its neighbour", [](auto& all, auto...) { all[0].from = 99; });
}

TEST(Client, RefusesUnsafeQuestions) {
  const auto expect = [](const char* cause, const auto& edit) {
    ExpectLeaves(Step::kUnmask, cause, &Question::place, edit);
  };
  // Both shares of one client.
  expect("twice", [](auto& all, size_t, size_t other) { all.push_back({all[other].place, 0}); });
  expect("lists it as dropped", [](auto& all, size_t own, size_t) { all[own].summed = 0; });
  expect("not its neighbour", [](auto& all, size_t, size_t) { all.push_back({6, 1}); });
  expect("too few", [](auto& all, size_t own, size_t) {
    for (size_t i = 1; i <= 3; ++i) all[(own + i) % 6].summed = 0;
  });
}

TEST(Client, RefusesASumBelowItsMinimum) {
  Session session(5, {.min_clients = 4, .threshold = 3});
  ExpectOk(session.RunTo(Step::kUnmask));
  const std::string request = session.server->Request(0);
  const Header header = *ReadHeader(request);
  auto questions = RecordsOf<Question>(request);
  questions[(header.place + 1) % 5].summed = questions[(header.place + 2) % 5].summed = 0;
  ExpectError(session.Respond(0, Message(header, questions)).status(), "too few clients are in");

  const auto strict = *SecAgg({.min_clients = 6}).Join("round", "");
  ExpectError(strict->Respond(Session(5, kLoose).server->Request(0), nullptr).status(), "expose");
}

TEST(Client, AnswersTheLastRequestOnce) {
  Session session(6, kLoose);
  ExpectOk(session.RunTo(Step::kUnmask));
  const std::string request = session.server->Request(0);
  ExpectOk(session.Respond(0, request).status());
  ExpectError(session.Respond(0, request).status(), "is over");
  const auto kept = RecordsOf<uint8_t>(session.clients[0]->Save());
  EXPECT_THAT(kept, testing::Each(0));
}

TEST(Messages, ThatAreDamagedForeignOrOutOfTurnChangeNothing) {
  Session session(4, kLoose), other(4, kLoose);
  session.input = [](size_t client, auto...) { return client; };
  ExpectError(
      (*session.protocol.Join("else", ""))->Respond(session.server->Request(0), nullptr).status(),
      "another round");
  std::string earlier = session.server->Request(0);
  ExpectOk(session.Exchange());
  for (int step = 1; step < 4; ++step) {
    ExpectOk(other.Exchange());
    const std::string request = session.server->Request(0);
    std::string damaged = request;
    damaged[sizeof(Header)] ^= 1;
    EXPECT_FALSE(session.Respond(0, earlier).ok());
    ExpectError(session.Respond(0, damaged).status(), "damaged");
    ExpectError(session.Respond(0, request.substr(0, 20)).status(), "cut short");
    ExpectError(session.Respond(0, session.server->Request(1)).status(), "another party's");
    ExpectError(session.Respond(0, other.server->Request(0)).status(), "another round");

    const std::string reply = *session.Respond(0, request);
    auto body = RecordsOf<std::byte>(reply);
    body.resize(body.size() + 520);  // Whole records of either kind.
    EXPECT_FALSE(session.server->Receive(0, Message(*ReadHeader(reply), body)).ok());
    ExpectError(session.server->Receive(1, reply), "another party's");
    ExpectOk(session.server->Receive(0, reply));
    ExpectError(session.server->Receive(0, reply), "repeated");
    ExpectOk(session.Exchange());
    earlier = request;
  }
  std::vector<uint64_t> sum(40);
  session.server->ReadSum(0, sum);
  EXPECT_THAT(sum, testing::Each(6));
}

TEST(Server, RefusesBadKeysAndNoticesWrongShares) {
  Session session(5, kLoose);
  const std::string reply = *session.Respond(0, session.server->Request(0));
  auto adverts = RecordsOf<Advert>(reply);
  adverts[0].mask = {};
  ExpectError(session.server->Receive(0, Message(*ReadHeader(reply), adverts)), "invalid");
  ExpectOk(session.server->Receive(0, reply));
  ExpectOk(session.RunTo(Step::kUnmask));

  const std::string last = *session.Respond(0, session.server->Request(0));
  auto answers = RecordsOf<Answer>(last);
  // In the lowest bit, a Lagrange weight such as 3/8 would move the error above the key's bits.
  answers[2].value[0] ^= 1 << 20;
  ExpectOk(session.server->Receive(0, Message(*ReadHeader(last), answers)));
  ExpectError(session.Exchange(), "wrong share");
}

}  // namespace
}  // namespace aggrex::secagg
