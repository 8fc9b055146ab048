// The promises that every pipeline keeps. aggrex_contract_test passes its arguments in the
// environment.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "plugins/contract/trial.h"

namespace aggrex::contract {
namespace {

std::vector<std::string> Listed(const char* variable) {
  const char* text = std::getenv(variable);
  return absl::StrSplit(text ? text : "", ';', absl::SkipEmpty());
}

Registry& Plugins() {
  static Registry registry([] {
    std::vector<std::string> folders = Registry::DefaultFolders();
    for (const std::string& file : Listed("AGGREX_CONTRACT_PLUGINS")) {
      folders.push_back(std::filesystem::absolute(file).parent_path());
    }
    return folders;
  }());
  return registry;
}

class Contract : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    StatusOr<Trial> created = Trial::Create(Plugins(), GetParam(), integers_);
    ASSERT_TRUE(created.ok()) << created.status();
    trial_ = *std::move(created);
    ASSERT_NO_FATAL_FAILURE(RunAsReference());
  }

  void RunAsReference() {
    StatusOr<Outcome> outcome = trial_.Run();
    ASSERT_TRUE(outcome.ok()) << outcome.status();
    reference_ = *std::move(outcome);
  }

  // Privacy noise is fresh in every run, so there only the clients are compared.
  void ExpectSame(const Trial& trial, const std::string& how) const {
    const StatusOr<Outcome> outcome = trial.Run();
    ASSERT_TRUE(outcome.ok()) << how << ": " << outcome.status();
    EXPECT_EQ(outcome->result.accepted.size(), reference_.result.accepted.size()) << how;
    if (trial.pipeline->Any(&Traits::adds_noise)) return;
    ASSERT_TRUE(outcome->Bits() == reference_.Bits()) << "the model differs " << how;
    EXPECT_TRUE(outcome->AllBits() == reference_.AllBits())
        << "measurements or state differ " << how;
  }

  void ExpectBad(const ModelPtr& model) const {
    for (const Arrival arrival : {Arrival::kAtOnce, Arrival::kOneAtATime}) {
      Trial trial = trial_;
      trial.arrival = arrival;
      trial.inputs.insert(trial.inputs.begin() + 4, {"culprit", model, trial.inputs[0].weight});
      const Status refusal = trial.Run().status();
      EXPECT_TRUE(IsBadInput(refusal)) << refusal;
      EXPECT_NE(refusal.message().find("'culprit': tensor 'weight'"), std::string::npos) << refusal;
      trial.bad_clients = BadClients::kSkip;
      ExpectSame(trial, "after a bad client is skipped");
    }
  }

  const bool integers_ = Listed("AGGREX_CONTRACT_DTYPE") == std::vector<std::string>{"int32"};
  Trial trial_;
  Outcome reference_;
};

TEST_P(Contract, OrderDoesNotMatter) {
  std::mt19937 random(GetParam().size());
  for (int i = 0; i < 3; ++i) {
    std::ranges::shuffle(trial_.inputs, random);
    ExpectSame(trial_, "in another order");
  }
}

TEST_P(Contract, ThreadsAndMergesDoNotMatter) {
  for (const char* executor :
       {"threads(count=2)", "threads(count=5)", "subrounds(count=3)", "subrounds(count=20)"}) {
    trial_.executor = executor;
    ExpectSame(trial_, absl::StrCat("on ", executor));
  }
}

TEST_P(Contract, InstructionSetDoesNotMatter) {
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET}) {
    if (!(supported & target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    ExpectSame(trial_, absl::StrCat("with ", hwy::TargetName(target)));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_P(Contract, ArrivalDoesNotMatter) {
  trial_.arrival = Arrival::kOneAtATime;
  ExpectSame(trial_, "when clients come one at a time");
  trial_.arrival = Arrival::kAsMessages;
  if (trial_.pipeline->Any(&Traits::interactive)) {
    EXPECT_TRUE(IsBadUsage(trial_.Run().status()));
  } else {
    ExpectSame(trial_, "when clients send messages");
  }
}

TEST_P(Contract, StateSurvivesBeingStored) {
  trial_.state = reference_.result.state;
  const std::string stored = Serialize(trial_.state);
  ASSERT_NO_FATAL_FAILURE(RunAsReference());
  EXPECT_EQ(reference_.result.round, 2);
  EXPECT_TRUE(Serialize(trial_.state) == stored) << "the round changed the state that it was given";
  const StatusOr<State> read = State::Read(BorrowBytes(stored));
  ASSERT_TRUE(read.ok()) << read.status();
  trial_.state = *read;
  ExpectSame(trial_, "after the state is stored and read");
}

TEST_P(Contract, MisshapenClientLeavesNoTrace) {
  const std::span<const TensorType> own = trial_.pipeline->type().tensors();
  std::vector<TensorType> tensors(own.begin(), own.end());
  tensors.back().shape = {3};
  ExpectBad(std::make_shared<MemoryModel>(*ValueType::Create(tensors)));
}

TEST_P(Contract, NanNeverReachesTheModel) {
  if (integers_) GTEST_SKIP() << "integers have no NaN";
  const int weight = *trial_.pipeline->type().Find("weight");
  const ModelPtr poisoned = *MemoryModel::CopyOf(**trial_.inputs[0].model);
  poisoned->Tensor<float>(weight)[kBlockSize + 5] = NAN;

  // A stage may put zeros in the client's place, as zero does. The result then owes nothing to the
  // client's values, finite or not.
  Trial absorbing = trial_;
  absorbing.inputs[0].model = poisoned;
  if (!absorbing.Run().ok()) {
    ExpectBad(poisoned);
    return;
  }
  trial_ = absorbing;
  ASSERT_NO_FATAL_FAILURE(RunAsReference());
  std::ranges::fill(poisoned->Tensor<float>(weight), INFINITY);
  ExpectSame(trial_, "with the values of a client that is not finite");
}

INSTANTIATE_TEST_SUITE_P(Spec, Contract, testing::ValuesIn(Listed("AGGREX_CONTRACT_SPECS")));

}  // namespace
}  // namespace aggrex::contract
