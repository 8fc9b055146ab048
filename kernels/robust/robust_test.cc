// Each kernel against a scalar loop, and for the same bits on every instruction set.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/aligned_allocator.h"
#include "hwy/highway.h"
#include "hwy/targets.h"
#include "kernels/robust/gram.h"
#include "kernels/robust/mix.h"
#include "kernels/robust/order.h"
#include "kernels/robust/step.h"

namespace aggrex::kernels {
namespace {

using Numbers = std::vector<double>;
constexpr DType kFloats[] = {DType::kF16, DType::kBF16, DType::kF32, DType::kF64};

// Random rows in exactly sized, misaligned memory, with the values that they hold.
class Rows {
 public:
  Rows(DType dtype, size_t n, size_t size, double centre = 0) : values(n, Numbers(size)) {
    std::mt19937 random(n * size);
    std::normal_distribution<double> normal(centre);
    for (size_t i = 0; i < n; ++i) {
      memory_.emplace_back((size + 1) * Width(dtype));
      views.push_back({dtype, memory_[i].data() + Width(dtype), size});
      for (size_t k = 0; k < size; ++k) Set(i, k, k % 5 ? normal(random) : round(normal(random)));
    }
  }

  void Set(size_t i, size_t k, double value) {
    const auto store = [&]<typename T>(T stored) {
      reinterpret_cast<T*>(memory_[i].data())[k + 1] = stored;
      values[i][k] = hwy::ConvertScalarTo<double>(stored);
    };
    if (views[i].dtype == DType::kF16) store(hwy::F16FromF32(value));
    if (views[i].dtype == DType::kBF16) store(hwy::BF16FromF32(value));
    if (views[i].dtype == DType::kF32) store(static_cast<float>(value));
    if (views[i].dtype == DType::kF64) store(value);
  }

  Numbers SortedColumn(size_t k) const {
    Numbers column;
    for (const Numbers& row : values) column.push_back(row[k]);
    std::sort(column.begin(), column.end());
    return column;
  }

  // Counts the rows that lie beyond what `drop` leaves of `sorted`, which is SortedColumn(k).
  void CountOutside(size_t k, const Numbers& sorted, size_t drop, Numbers& outside) const {
    for (size_t i = 0; i < values.size(); ++i) {
      outside[i] += values[i][k] < sorted[drop] || values[i][k] > sorted[values.size() - 1 - drop];
    }
  }

  std::vector<View> views;
  std::vector<Numbers> values;

 private:
  std::vector<std::vector<std::byte>> memory_;
};

// Runs `kernel` with a workspace on every target, and returns the result that they must share.
template <typename Kernel>
Numbers OnEveryTarget(size_t workspace, Kernel kernel) {
  const auto memory = hwy::AllocateAligned<uint8_t>(workspace + 1);
  std::vector<Numbers> results;
  for (int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    results.push_back(kernel(reinterpret_cast<std::byte*>(memory.get())));
    EXPECT_EQ(std::memcmp(results.back().data(), results[0].data(), results[0].size() * 8), 0)
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
  return results[0];
}

double Mean(const double* first, size_t count) {
  return std::accumulate(first, first + count, 0.0) / count;
}

// The means without `drop` ranks on each side, and after them how often each row was dropped.
Numbers TrimOnEveryTarget(std::span<const View> rows, size_t drop) {
  const size_t n = rows.size();
  return OnEveryTarget(OrderWorkspace(n), [&](std::byte* workspace) {
    Numbers out(rows[0].size);
    std::vector<int64_t> outside(n);
    EXPECT_TRUE(MeanOfRanks(rows, {drop, n - 2 * drop}, out.data(), outside.data(), workspace));
    out.append_range(outside);
    return out;
  });
}

TEST(MeanOfRanks, MatchesSortingForEveryShapeOfNetwork) {
  for (DType dtype : kFloats) {
    for (size_t n : {1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 64, 65, 100, 200, 257, 600, 4100}) {
      const size_t size = n > 100 ? 3 : 139, drop = n / 4;
      const Rows rows(dtype, n, size);
      const Numbers got = TrimOnEveryTarget(rows.views, drop);
      Numbers outside(n);
      for (size_t k = 0; k < size; ++k) {
        const Numbers column = rows.SortedColumn(k);
        ASSERT_NEAR(got[k], Mean(&column[drop], n - 2 * drop), 1e-15) << n;
        rows.CountOutside(k, column, drop, outside);
      }
      EXPECT_TRUE(std::equal(outside.begin(), outside.end(), &got[size])) << n;
    }
  }
}

// Past 16 rows, one or two ranks of the lower half are found without the last merge.
TEST(MeanOfRanks, FindsEverySingleRankAndPair) {
  constexpr size_t kSize = 70;
  for (DType dtype : kFloats) {
    for (size_t n : {17, 31, 32, 33, 64, 70}) {
      const Rows rows(dtype, n, kSize);
      for (size_t count : {1, 2}) {
        for (size_t first = 0; first + count <= n; ++first) {
          const Numbers got = OnEveryTarget(OrderWorkspace(n), [&](std::byte* workspace) {
            Numbers out(kSize);
            EXPECT_TRUE(MeanOfRanks(rows.views, {first, count}, out.data(), nullptr, workspace));
            return out;
          });
          for (size_t k = 0; k < kSize; k += 23) {
            ASSERT_EQ(got[k], Mean(&rows.SortedColumn(k)[first], count)) << n << " " << first;
          }
        }
      }
    }
  }
}

// Where few ranks are cut, the rest are added in no order if that is exact. The wider spreads are
// not.
TEST(MeanOfRanks, AddsTheRanksAsIfInOrder) {
  constexpr size_t kSize = 64;
  for (DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) {
    for (size_t n : {17, 30, 32, 64, 120}) {
      for (int spread = 0; spread <= (dtype == DType::kF16 ? 20 : 60); ++spread) {
        Rows rows(dtype, n, kSize, 12);
        for (size_t k = 0; k < kSize; ++k) {
          for (size_t i = k % 3; i < n; i += 7)
            rows.Set(i, k, std::ldexp(rows.values[i][k], -spread));
        }
        for (const Ranks ranks :
             {Ranks{0, n}, {1, n - 2}, {n / 5, n - n / 5 * 2}, {n / 2, n / 2}, {0, n / 2}}) {
          const Numbers got = OnEveryTarget(OrderWorkspace(n), [&](std::byte* workspace) {
            Numbers out(kSize);
            EXPECT_TRUE(MeanOfRanks(rows.views, ranks, out.data(), nullptr, workspace));
            return out;
          });
          for (size_t k = 0; k < kSize; k += 3) {
            ASSERT_EQ(got[k], Mean(&rows.SortedColumn(k)[ranks.first], ranks.count))
                << n << " " << spread;
          }
        }
      }
    }
  }
}

// Long rows start with a short tile, whose length depends on where the first row lies.
TEST(MeanOfRanks, TakesLongRowsFromEveryPlaceInACacheLine) {
  constexpr size_t kSize = 4200;
  for (DType dtype : kFloats) {
    for (auto [n, drop] : {std::pair<size_t, size_t>{3, 1}, {19, 9}, {32, 6}}) {
      const Rows rows(dtype, n, kSize);
      std::vector<Numbers> columns(kSize);
      for (size_t k = 0; k < kSize; ++k) columns[k] = rows.SortedColumn(k);
      for (size_t skip = 0; skip < 64 / Width(dtype); ++skip) {
        std::vector<View> views = rows.views;
        for (View& view : views) view = view.Slice(skip, kSize - skip);
        Numbers want, outside(n);
        for (size_t k = skip; k < kSize; ++k) {
          want.push_back(Mean(&columns[k][drop], n - 2 * drop));
          rows.CountOutside(k, columns[k], drop, outside);
        }
        want.append_range(outside);
        const Numbers got = TrimOnEveryTarget(views, drop);
        const auto near = [&](double a, double b) {
          return std::abs(a - b) <= (dtype == DType::kF64 ? 1e-15 : 0);
        };
        ASSERT_TRUE(std::ranges::equal(got, want, near)) << n << " rows from " << skip;
      }
    }
  }
}

// A comparator network that sorts all zeros and ones sorts everything.
TEST(MeanOfRanks, SortsEverySequenceOfSixteenBits) {
  constexpr size_t kRows = 16, kSize = 1 << kRows;
  Rows rows(DType::kBF16, kRows, kSize);
  for (size_t k = 0; k < kRows * kSize; ++k)
    rows.Set(k % kRows, k / kRows, k / kRows >> k % kRows & 1);
  for (size_t rank = 0; rank < kRows; ++rank) {
    const Numbers got = OnEveryTarget(OrderWorkspace(kRows), [&](std::byte* workspace) {
      Numbers out(kSize);
      EXPECT_TRUE(MeanOfRanks(rows.views, {rank}, out.data(), nullptr, workspace));
      return out;
    });
    for (size_t k = 0; k < kSize; ++k) ASSERT_EQ(got[k], std::popcount(k) >= kRows - rank) << k;
  }
}

TEST(MeanOfRanks, CountsPastSixteenBits) {
  constexpr size_t kSize = 70000;
  Rows rows(DType::kF16, 3, kSize);
  for (size_t k = 0; k < 3 * kSize; ++k) rows.Set(k % 3, k / 3, k % 3);
  const Numbers got = TrimOnEveryTarget(rows.views, 1);
  EXPECT_EQ(Numbers(got.begin() + kSize, got.end()), (Numbers{kSize, 0, kSize}));
}

TEST(MeanOfRanks, AveragesTheValuesNearestToTheMedian) {
  for (DType dtype : kFloats) {
    const Rows rows(dtype, 14, 77);
    const Numbers got = OnEveryTarget(OrderWorkspace(14), [&](std::byte* workspace) {
      Numbers out(77);
      EXPECT_TRUE(MeanOfRanks(rows.views, {6, 2, 4}, out.data(), nullptr, workspace));
      return out;
    });
    for (size_t k = 0; k < 77; ++k) {
      Numbers column = rows.SortedColumn(k);
      const double median = Mean(&column[6], 2);
      std::stable_sort(column.begin(), column.end(), [&](double a, double b) {
        return std::abs(a - median) < std::abs(b - median);
      });
      ASSERT_NEAR(got[k], Mean(column.data(), 4), 1e-15);
    }
  }
}

TEST(MeanOfRanks, FindsEveryNonFiniteValue) {
  for (DType dtype : kFloats) {
    for (float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
      for (auto [n, row] : {std::pair<size_t, size_t>{5, 3}, {37, 3}, {37, 36}}) {
        Rows rows(dtype, n, 131);
        rows.Set(row, 130, bad);
        OnEveryTarget(OrderWorkspace(n), [&](std::byte* workspace) {
          Numbers out(131);
          EXPECT_FALSE(MeanOfRanks(rows.views, {n / 2}, out.data(), nullptr, workspace));
          return Numbers(1);
        });
      }
    }
  }
}

TEST(AddGram, KeepsDistancesBesideACommonPartAndExtremeRows) {
  for (DType dtype : kFloats) {
    for (auto [n, size] : {std::pair<size_t, size_t>{1, 5}, {7, 3100}, {101, 260}, {203, 600}}) {
      Rows rows(dtype, n, size, dtype >= DType::kF32 ? 1e5 : 0);
      if (dtype != DType::kF16) rows.Set(0, size / 2, 1e38);
      const Numbers gram = OnEveryTarget(GramWorkspace(n), [&](std::byte* workspace) {
        Numbers out(PairIndex(rows.views.size(), 0));
        EXPECT_TRUE(AddGram(rows.views, out.data(), workspace));
        return out;
      });
      for (size_t i = 0; i < n; ++i) {
        for (size_t j = 0; j <= i; j += 3) {
          double want = 0;
          for (size_t k = 0; k < size; ++k) want += pow(rows.values[i][k] - rows.values[j][k], 2);
          ASSERT_NEAR(gram[PairIndex(i, i)] + gram[PairIndex(j, j)] - 2 * gram[PairIndex(i, j)],
                      want, want * (dtype == DType::kF64 ? 1e-13 : 1e-6));
        }
      }
    }
  }
}

// The first row is the centre that is tried first. Any minority may lie there, far from the rest.
TEST(AddGram, KeepsTheMajoritysDistancesWhereverTheOthersLie) {
  constexpr size_t kSize = 1100;
  for (size_t n = 3; n <= 21; ++n) {
    for (const size_t others : {size_t{0}, size_t{1}, (n - 1) / 2}) {
      for (const size_t spacing : {1, 2}) {
        Rows rows(DType::kF32, n, kSize, 100);
        const auto apart = [&](size_t i) { return i % spacing == 0 && i / spacing < others; };
        for (size_t i = 0; i < n; ++i) {
          for (size_t k = 600; apart(i) && k < kSize; ++k) rows.Set(i, k, 1e4 * (i + 1));
        }
        const Numbers gram = OnEveryTarget(GramWorkspace(n), [&](std::byte* workspace) {
          Numbers out(PairIndex(n, 0));
          EXPECT_TRUE(AddGram(rows.views, out.data(), workspace));
          return out;
        });
        for (size_t i = 0; i < n; ++i) {
          for (size_t j = 0; j < i && !apart(i); ++j) {
            if (apart(j)) continue;
            double want = 0;
            for (size_t k = 0; k < kSize; ++k)
              want += pow(rows.values[i][k] - rows.values[j][k], 2);
            ASSERT_NEAR(gram[PairIndex(i, i)] + gram[PairIndex(j, j)] - 2 * gram[PairIndex(i, j)],
                        want, want * 1e-6)
                << n << " rows, " << others << " apart";
          }
        }
      }
    }
  }
}

TEST(SquaredDistance, MatchesALoop) {
  for (DType dtype : kFloats) {
    const Rows rows(dtype, 1, 101), centre(DType::kF32, 2, 101);
    View row = rows.views[0];
    row.scale = 0.3;
    Numbers want(2);
    for (size_t k = 0; k < 101; ++k) {
      want[0] += pow(rows.values[0][k] * 0.3, 2);
      want[1] += pow(rows.values[0][k] * 0.3 - centre.values[0][k], 2);
    }
    const Numbers got = OnEveryTarget(0, [&](std::byte*) {
      return Numbers{SquaredDistance(row, {}), SquaredDistance(row, centre.views[0])};
    });
    EXPECT_NEAR(got[0], want[0], 1e-12);
    EXPECT_NEAR(got[1], want[1], 1e-12);
  }
}

TEST(SubsetMeans, LeavesOutsidersOut) {
  Rows rows(DType::kF64, 6, 45);
  rows.Set(1, 44, 1e300);
  const std::vector<std::vector<int>> subsets = {{0, 2, 5}, {3, 4, 5}};
  const SubsetMeans means(6, subsets);
  const Numbers got = OnEveryTarget(means.workspace(), [&](std::byte* workspace) {
    Numbers out(90);
    auto* bytes = reinterpret_cast<std::byte*>(out.data());
    means.Compute(rows.views, std::vector{bytes, bytes + 45 * sizeof(double)}, workspace);
    return out;
  });
  for (size_t k = 0; k < 90; ++k) {
    double sum = 0;
    for (int row : subsets[k / 45]) sum += rows.values[row][k % 45];
    EXPECT_NEAR(got[k], sum / 3, 1e-15);
  }
}

// The formulas are checked through the command line.
TEST(Step, GivesTheSameBitsEverywhereAndFindsOverflow) {
  using enum StepRule::Kind;
  for (StepRule::Kind kind : {kMomentum, kNesterov, kAdagrad, kAdam, kYogi}) {
    const Rows rows(DType::kF64, 1, 21);
    OnEveryTarget(0, [&](std::byte*) {
      const StepRule rule{kind, 0.1, 0.9, 0.99, 1e-3};
      Numbers values = rows.values[0];
      float m[21], v[21];
      EXPECT_EQ(Step(rule, values, DType::kF32, {nullptr, m}, {nullptr, v, 1e-6}), 21);
      EXPECT_EQ(Step(rule, values, DType::kF32, {m, m}, {v, v}), 21);
      Numbers huge = values;
      huge[19] = 1e40;
      EXPECT_EQ(Step(rule, huge, DType::kF32, {m, m}, {v, v}), 19);
      return values;
    });
  }
}

}  // namespace
}  // namespace aggrex::kernels
