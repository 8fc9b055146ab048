#include "core/spill.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "gtest/gtest.h"

namespace aggrex {
namespace {

namespace fs = std::filesystem;

class InOrder final : public Executor {
  Status ForEach(size_t count, Task task) override {
    for (size_t i = 0; i < count; ++i) AGGREX_TRY(RunTask(task, i));
    return OkStatus();
  }
};

class SpillTest : public testing::Test {
 protected:
  static constexpr size_t kBlocks = 5;
  static constexpr size_t kClientBytes = kBlocks * kBlockSize * sizeof(float);

  SpillTest() {
    const ValueType type = *ValueType::Create({{"x", DType::kF32, {kBlocks * kBlockSize}}});
    for (int i = 0; i < kBlocks; ++i) {
      const int64_t position = i * kBlockSize;
      blocks_.push_back({.index = i,
                         .position = position,
                         .size = kBlockSize,
                         .segments = {{0, position, kBlockSize}},
                         .model = type});
    }
    fs::create_directories(folder_);
    setenv("TMPDIR", folder_.c_str(), 1);
  }

  // Keeps a client whose i-th block is all first + i * step, at scale 3.
  StatusOr<ValuePtr> Keep(BlockStore& store, float first, float step = 1) {
    const Client client("c", 1, MakeValue([=](const Block& block, Arena& scratch) {
                          const std::span<float> values = scratch.Allocate<float>(block.size);
                          std::ranges::fill(values, first + block.index * step);
                          return View{DType::kF32, values.data(), values.size(), 3};
                        }));
    AGGREX_ASSIGN(ValuePtr kept, store.Keep(client, blocks_, executor_));
    AGGREX_TRY(client.verdict());
    return kept;
  }

  void ExpectReplay(const Value& value, float first) {
    for (const Block& block : blocks_) {
      Arena scratch;
      const View view = *value.Read(block, scratch);
      EXPECT_EQ(view.scale, 3);
      EXPECT_EQ(std::count(view.as<float>(), view.as<float>() + view.size, first + block.index),
                kBlockSize);
    }
  }

  // The descriptor of the spill file, or an empty path.
  fs::path SpillFile() const {
    for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
      if (fs::read_symlink(entry).parent_path() == fs::canonical(folder_)) return entry;
    }
    return {};
  }

  inline static const fs::path folder_ = fs::path(testing::TempDir()) / "spill";
  InOrder executor_;
  std::vector<Block> blocks_;
};

TEST_F(SpillTest, ReplaysClientsFromMemoryAndFromAPrivateFile) {
  for (size_t budget : {size_t{0}, 3 * kClientBytes}) {
    BlockStore store(budget);
    std::vector<ValuePtr> kept(8);
    for (int i = 0; i < 8; ++i) kept[i] = *Keep(store, 10 * i);
    for (int i = 0; i < 8; ++i) ExpectReplay(*kept[i], 10 * i);
    EXPECT_GE(fs::file_size(SpillFile()), 8 * kClientBytes - budget);
    EXPECT_LE(fs::file_size(SpillFile()), 8 * kClientBytes - budget / 2);
    EXPECT_EQ(fs::status(SpillFile()).permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_TRUE(fs::is_empty(folder_));
  }
  EXPECT_EQ(SpillFile(), "");
}

TEST_F(SpillTest, ReusesTheMemoryOfValuesThatEnded) {
  BlockStore store(8 * kClientBytes);
  const ValuePtr held = *Keep(store, -9);
  for (int i = 0; i < 30; ++i) ExpectReplay(**Keep(store, i), i);
  ExpectReplay(*held, -9);
  EXPECT_EQ(SpillFile(), "");
}

TEST_F(SpillTest, BadClientsLeaveNothingInTheFile) {
  BlockStore store(0);
  const ValuePtr first = *Keep(store, 1);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(IsBadInput(Keep(store, 0, 1e38).status()));
  ExpectReplay(**Keep(store, 7), 7);
  ExpectReplay(*first, 1);
  EXPECT_EQ(fs::file_size(SpillFile()), 2 * kClientBytes);
}

TEST_F(SpillTest, NamesAFolderThatItCannotUse) {
  setenv("TMPDIR", (folder_ / "missing").c_str(), 1);
  BlockStore store(0);
  const Status status = Keep(store, 1).status();
  EXPECT_FALSE(IsBadInput(status));
  EXPECT_NE(status.message().find("TMPDIR"), std::string::npos) << status;
}

}  // namespace
}  // namespace aggrex
