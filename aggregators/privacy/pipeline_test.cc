// What only C++ can reach: the checker on other people's stages, and masked rounds without Python.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/masked_round.h"
#include "core/wrapper.h"
#include "google/protobuf/empty.pb.h"

namespace aggrex {
namespace {

using testing::HasSubstr;

const ValueType kType = *ValueType::Create({{"x", DType::kF32, {20000}}});

StatusOr<PipelinePtr> Build(Registry& registry, std::string_view text) {
  AGGREX_ASSIGN(Spec spec, ParseSpec(registry, text));
  return Pipeline::Build(registry, std::move(spec), kType);
}

template <bool Traits::* kTrait>
StatusOr<ProcessPtr> WithTrait(const google::protobuf::Empty&, Builder& builder) {
  Traits traits;
  traits.*kTrait = true;
  AGGREX_TRY(builder.Declare(traits));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  return std::make_unique<Wrapper>(builder.stage(), std::move(inner));
}

TEST(Checker, JudgesUnknownStagesByTheirTraits) {
  Registrar stages;
  stages.AddStage(Kind::kWrapper, "noise", "", WithTrait<&Traits::adds_noise>);
  stages.AddStage(Kind::kWrapper, "hide", "", WithTrait<&Traits::hides_clients>);
  stages.AddStage(Kind::kWrapper, "mix", "", WithTrait<&Traits::cohort>);
  Registry registry;
  ASSERT_TRUE(registry.Add(std::move(stages)).ok());

  EXPECT_EQ(Build(registry, "clip(norm=1) | noise | sum").status(), OkStatus());
  for (const auto& [spec, reason] : std::map<std::string, std::string>{
           {"noise | sum", "without limit"},
           {"clip(norm=1) | noise | mean", "real count or weight"},
           {"clip(norm=1) | noise | median", "moves the others"},
           {"clip(norm=1) | drive | noise | sum", "may raise the norm"},
           {"mix | dp_mean(clip=1, noise_multiplier=1, clients_per_round=1, delta=0.1)", "moves"},
           {"mix | secure_sum(upper=1) | mean", "compares clients"},
           {"hide | median", "must see single clients"},
           {"hide | clip(norm=1) | mean", "must see single clients"}}) {
    const Status status = Build(registry, spec).status();
    EXPECT_TRUE(IsBadUsage(status)) << spec;
    EXPECT_THAT(std::string(status.message()), HasSubstr(reason));
  }
}

TEST(MaskedRound, GivesTheWeightedMeanOfThoseThatStay) {
  Registry registry;
  const PipelinePtr pipeline = *Build(registry, "secure_sum(upper=4, threshold=3) | mean");
  const RoundOptions options{.deltas = true, .executor = *MakeExecutor(registry)};
  const auto server =
      *MaskedRound::Start(pipeline, pipeline->Initialize(), options, {"1", "2", "3", "4", "5"});
  MemoryModel output(kType);
  EXPECT_TRUE(IsBadUsage(server->Finish(output).status()));
  EXPECT_TRUE(IsBadInput(server->Receive("6", "")));

  std::map<std::string, std::string> saved;
  while (!server->done()) {
    for (const std::string& id : server->Awaited()) {
      if (id == "4" && server->wants_inputs()) continue;
      const auto model = std::make_shared<MemoryModel>(kType);
      std::ranges::fill(model->Tensor<float>(0), std::stof(id));
      const Input input{id, model, std::stod(id)};
      const auto client = *MaskedClient::Create(registry, {}, saved[id]);
      const std::string request = *server->Request(id);
      EXPECT_TRUE(IsBadInput(client->Respond(request.substr(0, 30), &input, options).status()));
      ASSERT_EQ(server->Receive(id, *client->Respond(request, &input, options)), OkStatus());
      saved[id] = client->Save();
    }
    ASSERT_EQ(server->Advance(), OkStatus());
  }
  const RoundResult result = *server->Finish(output);
  for (float value : output.Tensor<float>(0)) ASSERT_EQ(value, 34.0f / 11);  // 5 is clamped to 4.
  EXPECT_EQ(result.total_weight, 11);
  EXPECT_EQ(result.accepted.at(0).weight, std::nullopt);
  EXPECT_EQ(result.rejected.at(0).id, "4");
  EXPECT_THAT(result.findings.notes, testing::ElementsAre(HasSubstr("1 of 4 clients")));
}

}  // namespace
}  // namespace aggrex
