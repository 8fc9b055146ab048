#include "plugins/storage/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "core/descriptor.h"
#include "core/text.h"

namespace aggrex::storage {
namespace {

struct SpoolFile {
  Descriptor descriptor;
  std::string folder;
  pid_t owner = getpid();  // A forked child must not reuse or free its parent's ranges.
  int64_t end = 0;

  Status Explain(const Status& cause) const {
    return At(cause, "unpacking it in ", Quote(folder), " (set TMPDIR to use another folder)");
  }
};

class Range final : public ByteSource, public ByteSink {
 public:
  explicit Range(int64_t size) : size_(size) {}
  ~Range() override {
    if (file_ == nullptr || file_->owner != getpid()) return;
    fallocate(file_->descriptor.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start_,
              size_);
  }

  Status Reserve() {
    static std::mutex mutex;
    static std::weak_ptr<SpoolFile> shared;
    const std::lock_guard lock(mutex);
    std::shared_ptr<SpoolFile> file = shared.lock();
    if (file == nullptr || file->owner != getpid()) {
      file = std::make_shared<SpoolFile>();
      const char* folder = std::getenv("TMPDIR");
      file->folder = folder != nullptr && *folder != '\0' ? folder : "/tmp";
      std::string name = file->folder + "/aggrex-XXXXXX";
      file->descriptor = Descriptor(mkostemp(name.data(), O_CLOEXEC));
      if (!file->descriptor) return file->Explain(Failure(SystemCause()));
      unlink(name.c_str());
      shared = file;
    }
    start_ = std::exchange(file->end, file->end + size_);
    file_ = std::move(file);
    return OkStatus();
  }

  int64_t size() const override { return size_; }
  Status Read(int64_t offset, std::span<std::byte> out) const override {
    return file_->descriptor.Read(start_ + offset, out);
  }
  Status Write(int64_t offset, std::span<const std::byte> data) override {
    const Status status = file_->descriptor.Write(start_ + offset, data);
    return status.ok() ? status : file_->Explain(status);
  }

 private:
  int64_t size_;
  int64_t start_ = 0;
  std::shared_ptr<SpoolFile> file_;
};

class LazyRange final : public ByteSource {
 public:
  using Fill = std::function<Status(ByteSink&, const ByteSource&)>;
  LazyRange(int64_t size, Fill fill) : range_(size), fill_(std::move(fill)) {}

  int64_t size() const override { return range_.size(); }
  Status Read(int64_t offset, std::span<std::byte> out) const override {
    std::call_once(once_, [this] {
      filled_ = range_.Reserve();
      if (filled_.ok()) filled_ = fill_(range_, range_);
      fill_ = nullptr;
    });
    return filled_.ok() ? range_.Read(offset, out) : filled_;
  }

 private:
  mutable Range range_;
  mutable Fill fill_;
  mutable std::once_flag once_;
  mutable Status filled_;
};

}  // namespace

ByteSourcePtr Spooled(int64_t size, std::function<Status(ByteSink&, const ByteSource&)> fill) {
  return std::make_shared<LazyRange>(size, std::move(fill));
}

}  // namespace aggrex::storage
