// The edges of the kernels that every round uses, which tests of whole rounds seldom reach.
#include <cmath>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/aligned_allocator.h"
#include "hwy/targets.h"
#include "kernels/binned_sum.h"
#include "kernels/convert.h"

namespace aggrex::kernels {
namespace {

class EveryTarget : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

std::vector<int64_t> Targets() {
  std::vector<int64_t> targets = {HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET};
  std::erase_if(targets, [](int64_t target) { return !(hwy::SupportedTargets() & target); });
  return targets;
}
INSTANTIATE_TEST_SUITE_P(Kernels, EveryTarget, testing::ValuesIn(Targets()));

TEST_P(EveryTarget, FindsANaNAnywhereAndCopiesEveryValue) {
  const auto copy = hwy::AllocateAligned<float>(256);
  for (const size_t size : {1, 63, 64, 65, 128, 203}) {
    std::vector<float> values(size);
    std::ranges::iota(values, size);
    const View view{DType::kF32, values.data(), size};
    ASSERT_EQ(FindNonFiniteAndCopy(view, copy.get(), /*cold=*/size % 2), size);
    ASSERT_EQ(std::vector(copy.get(), copy.get() + size), values);
    for (size_t at = 0; at < size; values[at++] = 0) {
      values[at] = NAN;
      ASSERT_EQ(FindNonFinite(view), at);
    }
  }
}

TEST_P(EveryTarget, CopiesColdAtEveryAlignment) {
  std::vector<std::byte> in(200);
  for (size_t i = 0; i < in.size(); ++i) in[i] = static_cast<std::byte>(i + 1);
  for (size_t offset = 0; offset < 64; ++offset) {
    for (const size_t size : {0, 1, 63, 64, 130, 200}) {
      std::vector<std::byte> got(300), want(300);
      CopyCold(in.data(), size, &got[offset]);
      std::copy_n(in.begin(), size, &want[offset]);
      ASSERT_EQ(got, want) << offset << " " << size;
    }
  }
}

// Some power of two puts each term at the top of its bin, where 4,096 of them pass 2^51 units.
TEST_P(EveryTarget, DividesBinsThatHoldThousandsOfTerms) {
  const std::vector<float> values = {1.9375F, -1.9375F, 0x1p-30F, 1, 1.5F};
  const size_t size = values.size();
  const auto storage = hwy::AllocateAligned<std::byte>(BinnedSum::Bytes(size, false));
  for (int exponent = 0; exponent < 40; ++exponent) {
    const View term{DType::kF32, values.data(), size, std::ldexp(1, exponent)};
    BinnedSum sum(size, false, storage.get());
    ASSERT_TRUE(sum.Add(std::vector(20000, term)));
    std::vector<double> means(size);
    sum.Divide(20000 * term.scale, 0, means.data());
    ASSERT_EQ(means, std::vector<double>(values.begin(), values.end())) << exponent;
  }
}

}  // namespace
}  // namespace aggrex::kernels
