// The edges of the kernels that every round uses, which tests of whole rounds seldom reach.
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/aligned_allocator.h"
#include "hwy/highway.h"
#include "hwy/targets.h"
#include "kernels/binned_sum.h"
#include "kernels/convert.h"

namespace aggrex::kernels {
namespace {

class EveryTarget : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Kernels, EveryTarget,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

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

TEST_P(EveryTarget, IgnoresThePaddingOfASavedSum) {
  const float value = 3;
  const View term{DType::kF32, &value, 1};
  const auto storage = hwy::AllocateAligned<std::byte>(BinnedSum::Bytes(1, false));
  BinnedSum sum(1, false, storage.get());
  ASSERT_TRUE(sum.Add({&term, 1}));
  std::vector<std::byte> saved(std::from_range, sum.Save());
  // The top byte of the second of 16 heads, which then claims a shortcut.
  saved[saved.size() - 14 * sizeof(int32_t) - 1] = std::byte{0x40};
  sum.Start(/*shortcuts=*/false);
  ASSERT_TRUE(sum.Merge(saved) && sum.Add({&term, 1}));
  EXPECT_FALSE(sum.spoiled());
  double total = 0;
  sum.Divide(1, 0, &total);
  EXPECT_EQ(total, 6);
}

// Random terms whose scales, sizes and spreads lie on both sides of what a shortcut allows.
class Terms {
 public:
  static constexpr size_t kSize = 100;

  explicit Terms(int seed) : random_(seed), rows_(Between(1, 20)) {
    const DType dtype = std::array{DType::kF32, DType::kBF16, DType::kF16}[seed % 3];
    const int dip = Between(0, 4);  // Of a few coordinates, which may put them in a lower bin.
    const bool half = dtype == DType::kF16;
    const int level = half ? Between(-20, 5) : Between(-135, 40), spread = Between(0, 45);
    const int digits = Between(0, 20), grain = Between(-30, 20), noise = Between(0, 1) * 20;
    for (size_t t = 0; t < rows_.size(); ++t) {
      rows_[t].resize(kSize * Width(dtype));
      const int weight = Between(((1 << digits) + 1) / 2, 1 << digits);
      views.push_back({dtype, rows_[t].data(), kSize, std::ldexp(weight, grain)});
      const int rise = Between(0, 29) == 0 ? Between(0, half ? 9 : 45) : 0;
      const int exponent = level + rise - (Between(0, 5) == 0 ? spread : 0);
      for (size_t k = 0; k < kSize; ++k) {
        Set(t, k,
            Between(0, 999) < noise ? Stray(exponent) : Near(exponent - (k % 37 == 36) * dip));
      }
      // What is left after cancelling shows every bit of the bins.
      if (t >= BinnedSum::kSweep && Between(0, 7) > 0) Cancel(t, t - BinnedSum::kSweep);
    }
  }

  // Empty if the sums were spoiled.
  std::optional<std::vector<uint64_t>> BitsOfSums(bool shortcuts) const {
    const auto storage = hwy::AllocateAligned<std::byte>(BinnedSum::Bytes(kSize, false));
    BinnedSum sum(kSize, false, storage.get());
    sum.Start(shortcuts);
    EXPECT_TRUE(sum.Add(views));
    if (sum.spoiled()) return std::nullopt;
    std::vector<double> sums(kSize);
    sum.Divide(1, 0, sums.data());
    std::vector<uint64_t> bits(kSize);
    std::memcpy(bits.data(), sums.data(), kSize * sizeof(double));
    return bits;
  }

  std::vector<View> views;

 private:
  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  float Near(int exponent) { return std::ldexp(Between(1 << 23, 1 << 24), exponent - 23); }

  float Stray(int exponent) {
    const float values[] = {0, 0x1p-140F, Near(exponent), Near(exponent - Between(0, 30))};
    return values[Between(0, 3)] * (Between(0, 1) ? 1 : -1);
  }

  void Set(size_t t, size_t k, float value) {
    const auto store = [&](auto x) { std::memcpy(&rows_[t][k * sizeof(x)], &x, sizeof(x)); };
    if (views[t].dtype == DType::kF32) store(value);
    if (views[t].dtype == DType::kBF16) store(hwy::BF16FromF32(value));
    if (views[t].dtype == DType::kF16) store(hwy::F16FromF32(value));
  }

  // Makes term `t` the opposite of an earlier one.
  void Cancel(size_t t, size_t earlier) {
    std::vector<float> values(kSize);
    ToFloat({views[t].dtype, views[earlier].data, kSize}, values.data());
    views[t].scale = views[earlier].scale;
    for (size_t k = 0; k < kSize; ++k) Set(t, k, -values[k]);
  }

  std::mt19937 random_;
  std::vector<std::vector<std::byte>> rows_;
};

TEST_P(EveryTarget, ShortcutsGiveTheSameBitsOrSayThatTheyAreSpoiled) {
  int spoiled = 0;
  constexpr int kSeeds = 20000;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Terms terms(seed);
    const auto want = terms.BitsOfSums(false), got = terms.BitsOfSums(true);
    ASSERT_TRUE(want && (!got || got == want)) << seed;
    spoiled += !got;
  }
  EXPECT_GT(spoiled, 0);
  EXPECT_LT(spoiled, kSeeds / 5);
}

}  // namespace
}  // namespace aggrex::kernels
