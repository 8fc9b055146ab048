// What the command line cannot reach: types, conversions on each target, and the round's C++ API.
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <thread>

#include "core/executor.h"
#include "core/round.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

ValueType TypeOf(std::vector<TensorType> tensors) { return *ValueType::Create(std::move(tensors)); }

TEST(ValueType, PrintsComparesAndSerialises) {
  const ValueType type =
      TypeOf({{"b", DType::kI64, {}}, {"a.y.z", DType::kF16, {0}}, {"a.x", DType::kF32, {2, 3}}});
  EXPECT_EQ(type.ToString(), "<a=<x=float32[2,3],y=<z=float16[0]>>,b=int64>");
  EXPECT_EQ(*ValueType::Parse(type.Serialize()), type);
  EXPECT_NE((PlacedType{type, Placement::kClients}), (PlacedType{type, Placement::kServer}));
  EXPECT_NE(type, TypeOf({{"b", DType::kI64, {}}}));
}

TEST(ValueType, Compatibility) {
  EXPECT_TRUE(TypeOf({{"a", DType::kC64, {}}, {"b", DType::kBF16, {}}}).IsAverageCompatible());
  EXPECT_FALSE(TypeOf({{"a", DType::kI32, {}}, {"b", DType::kF32, {}}}).IsAverageCompatible());
  EXPECT_TRUE(TypeOf({{"a", DType::kI32, {}}, {"b", DType::kF32, {}}}).IsSumCompatible());
  EXPECT_FALSE(TypeOf({{"a", DType::kBool, {}}}).IsSumCompatible());
}

TEST(ValueType, RefusesWhatIsMalformed) {
  EXPECT_FALSE(ValueType::Create({{"a", DType::kF32, {}}, {"a", DType::kF32, {}}}).ok());
  EXPECT_FALSE(ValueType::Create({{"a", DType::kF32, {-1}}}).ok());
  EXPECT_FALSE(ValueType::Create({{"a", DType::kF32, {int64_t{1} << 32, int64_t{1} << 32}}}).ok());
}

// The value of a 16-bit float by its definition.
double Decode(uint16_t bits, int mantissa_bits) {
  const int top = (1 << (15 - mantissa_bits)) - 1;
  const int exponent = (bits & 0x7FFF) >> mantissa_bits;
  const int mantissa = bits % (1 << mantissa_bits);
  if (exponent == top) return mantissa ? NAN : INFINITY;
  return std::ldexp(mantissa + (exponent ? 1 << mantissa_bits : 0),
                    std::max(exponent, 1) - top / 2 - mantissa_bits);
}

void CheckEveryCode(DType dtype, int mantissa_bits) {
  std::vector<uint16_t> codes;
  std::vector<double> values;
  for (uint16_t code = 0; std::isfinite(Decode(code, mantissa_bits)); ++code) {
    codes.push_back(code);
    values.push_back(Decode(code, mantissa_bits));
  }
  std::vector<double> widened(codes.size());
  ASSERT_TRUE(kernels::ToDouble({dtype, codes.data(), codes.size()}, widened.data()));
  ASSERT_TRUE(widened == values);
  const uint16_t infinity = codes.size();
  ASSERT_FALSE(kernels::ToDouble({dtype, &infinity, 1}, widened.data()));

  // Each tie between neighbours, and the doubles on either side of it.
  std::vector<double> probes;
  std::vector<uint16_t> expected;
  for (uint16_t code = 0; code + 1 < infinity; ++code) {
    const double tie = (values[code] + values[code + 1]) / 2;
    probes.insert(probes.end(), {std::nextafter(tie, 0), tie, std::nextafter(tie, INFINITY)});
    for (const int step : {0, code % 2, 1}) expected.push_back(code + step);
  }
  std::vector<uint16_t> rounded(probes.size());
  ASSERT_EQ(kernels::RoundTo(dtype, probes.data(), probes.size(), rounded.data()), probes.size());
  for (size_t i = 0; i < probes.size(); ++i) ASSERT_EQ(rounded[i], expected[i]) << probes[i];
}

TEST(Convert, HalfPrecisionOnEveryTarget) {
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET}) {
    if (!(supported & target)) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    CheckEveryCode(DType::kF16, 10);
    CheckEveryCode(DType::kBF16, 7);
  }
  hwy::SetSupportedTargetsForTest(0);
}

class RoundTest : public testing::Test {
 protected:
  std::unique_ptr<Round> Start() {
    const PipelinePtr pipeline = *Pipeline::Build(registry_, *ParseSpec(registry_, "sum"), type_);
    return *Round::Start(pipeline, pipeline->Initialize(), options_);
  }
  std::shared_ptr<MemoryModel> Filled(float value) const {
    const auto model = std::make_shared<MemoryModel>(type_);
    std::ranges::fill(model->Tensor<float>(0), value);
    return model;
  }
  float Result(Round& round) const {
    MemoryModel output(type_);
    return round.Finish(output).ok() ? output.Tensor<float>(0).back() : NAN;
  }

  Registry registry_;
  ValueType type_ = TypeOf({{"x", DType::kF32, {3 * kBlockSize}}});
  RoundOptions options_{.executor = *MakeExecutor(registry_, "threads(count=3)")};
};

TEST_F(RoundTest, ThreadsHandInClientsAndReuseTheirBuffers) {
  const auto round = Start();
  std::vector<std::jthread> threads(4);
  for (int t = 0; t < 4; ++t) {
    threads[t] = std::jthread([&, t] {
      const auto buffer = Filled(0);
      for (int i = 0; i < 10; ++i) {
        std::ranges::fill(buffer->Tensor<float>(0), i);
        EXPECT_TRUE(round->Take(Input{absl::StrCat(t, "-", i), buffer}).ok());
      }
    });
  }
  threads.clear();
  ASSERT_TRUE(round->Add(Input{"late", Filled(0.5)}).ok());
  EXPECT_EQ(Result(*round), 180.5);
  EXPECT_TRUE(IsBadUsage(round->Add(Input{"after", Filled(1)})));
}

TEST_F(RoundTest, ARefusedClientMayTryAgainButCountsOnce) {
  const auto round = Start();
  EXPECT_TRUE(IsBadInput(round->Take(Input{"a", Filled(NAN)})));
  EXPECT_TRUE(round->Take(Input{"a", Filled(2)}).ok());
  EXPECT_FALSE(round->Take(Input{"a", Filled(2)}).ok());
  EXPECT_EQ(Result(*round), 2);
}

TEST_F(RoundTest, ProgressCanCancel) {
  options_.progress = [](size_t done, size_t /*total*/) {
    return done ? absl::CancelledError() : OkStatus();
  };
  const auto round = Start();
  ASSERT_TRUE(round->Add(Input{"a", Filled(1)}).ok());
  EXPECT_TRUE(absl::IsCancelled(round->Finish(*Filled(0)).status()));
}

TEST_F(RoundTest, ThreadsSurviveFork) {
  auto sum_of_one = [&] {
    const auto round = Start();
    return round->Add(Input{"a", Filled(4)}).ok() ? Result(*round) : NAN;
  };
  ASSERT_EQ(sum_of_one(), 4);
  const pid_t child = fork();
  if (child == 0) _exit(sum_of_one() == 4 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace aggrex
