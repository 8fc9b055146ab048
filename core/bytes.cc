#include "core/bytes.h"

#include <algorithm>
#include <mutex>

namespace aggrex {
namespace {

class MemorySource final : public ByteSource {
 public:
  MemorySource(std::string_view bytes, std::shared_ptr<const void> owner)
      : bytes_(AsBytes(bytes)), owner_(std::move(owner)) {}

  int64_t size() const override { return bytes_.size(); }
  Status Read(int64_t offset, std::span<std::byte> out) const override {
    if (offset < 0 || offset > size() || out.size() > bytes_.size() - offset) {
      return BadInput("the data is cut short");
    }
    std::ranges::copy(bytes_.subspan(offset, out.size()), out.begin());
    return OkStatus();
  }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

class MemorySink final : public ByteSink {
 public:
  explicit MemorySink(std::string& bytes) : bytes_(bytes) {}

  Status Write(int64_t offset, std::span<const std::byte> data) override {
    const std::lock_guard lock(mutex_);
    if (bytes_.size() < offset) bytes_.resize(offset);
    bytes_.replace(offset, data.size(), AsText(data));
    return OkStatus();
  }

 private:
  std::mutex mutex_;
  std::string& bytes_;
};

}  // namespace

ByteSourcePtr BorrowBytes(std::string_view bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemorySource>(bytes, std::move(owner));
}

ByteSourcePtr OwnBytes(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return BorrowBytes(*owner, owner);
}

std::unique_ptr<ByteSink> StringSink(std::string& bytes) {
  return std::make_unique<MemorySink>(bytes);
}

}  // namespace aggrex
