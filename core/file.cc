#include "core/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <tuple>

#include "core/descriptor.h"
#include "core/text.h"
#include "core/transaction.h"

namespace aggrex {
namespace {

// How many input files may keep their descriptor.
int64_t DescriptorBudget() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur / 2, 16384);
}
std::atomic<int64_t> kept_descriptors = 0;

// What changes when a file is written to or replaced.
auto VersionOf(const struct stat& info) {
  return std::tuple(info.st_dev, info.st_ino, info.st_size, info.st_mtim.tv_sec,
                    info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
}
using Version = decltype(VersionOf({}));

Descriptor OpenForReading(const std::string& path) {
  // Without O_NONBLOCK, a named pipe would wait for a writer before it could be refused.
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

// A round sweeps over all files again and again, which would defeat a cache of recently used
// descriptors. So the first files keep theirs, and the others never have one for long.
class InputFile final : public ByteSource {
 public:
  InputFile(std::string path, Descriptor descriptor, const struct stat& info)
      : path_(std::move(path)), size_(info.st_size), version_(VersionOf(info)) {
    if (kept_descriptors++ < DescriptorBudget()) {
      kept_ = std::move(descriptor);
    } else {
      --kept_descriptors;
    }
  }
  ~InputFile() override {
    if (kept_) --kept_descriptors;
  }

  int64_t size() const override { return size_; }

  Status Read(int64_t offset, std::span<std::byte> out) const override {
    if (offset < 0 || offset > size_ || out.size() > size_ - offset) {
      return BadInput("the file is cut short: it has only ", size_, " bytes");
    }
    if (kept_) return kept_.Read(offset, out);
    const Descriptor again = OpenForReading(path_);
    if (!again) return Failure("cannot open the file again: ", SystemCause());
    return again.Read(offset, out);
  }

  Status CheckUnchanged() const {
    struct stat info{};
    if (stat(path_.c_str(), &info) == 0 && VersionOf(info) == version_) return OkStatus();
    return Failure(Quote(path_), " changed while it was being read");
  }

 private:
  std::string path_;
  int64_t size_;
  Version version_;
  Descriptor kept_;
};

class SingleFile final : public NewFile {
 public:
  Status Claim(const std::string& path) {
    AGGREX_ASSIGN(sink_, transaction_.Add(path));
    return OkStatus();
  }
  Status Write(int64_t offset, std::span<const std::byte> data) override {
    return sink_->Write(offset, data);
  }
  Status Commit() override { return transaction_.Commit(); }

 private:
  Transaction transaction_;
  ByteSink* sink_ = nullptr;
};

}  // namespace

StatusOr<ByteSourcePtr> OpenFile(const std::string& path) {
  Descriptor descriptor = OpenForReading(path);
  struct stat info{};
  if (!descriptor || fstat(descriptor.number(), &info) != 0) {
    const bool machine_at_fault =
        errno == EIO || errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    const std::string message = "cannot open: " + SystemCause();
    return machine_at_fault ? Failure(message) : BadInput(message);
  }
  if (S_ISDIR(info.st_mode)) return BadInput("it is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return BadInput("it is a pipe or a device, not a regular file");
  return std::make_shared<InputFile>(path, std::move(descriptor), info);
}

StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return BadInput("cannot list the folder: ", error.message());
  std::ranges::sort(names);
  return names;
}

StatusOr<ByteSourcePtr> InputFiles::Open(const std::string& path) {
  AGGREX_ASSIGN(ByteSourcePtr file, OpenFile(path));
  const std::lock_guard lock(mutex_);
  return files_.emplace_back(std::move(file));
}

Status InputFiles::CheckUnchanged() const {
  const std::lock_guard lock(mutex_);
  for (const ByteSourcePtr& file : files_) {
    AGGREX_TRY(static_cast<const InputFile&>(*file).CheckUnchanged());
  }
  return OkStatus();
}

void ExpectOpenFiles(size_t count) {
  constexpr int64_t kOthers = 32;
  const int highest = std::min<int64_t>(count, DescriptorBudget()) + kOthers;
  const Descriptor grows_the_table(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, highest));
}

StatusOr<std::unique_ptr<NewFile>> NewFile::Create(const std::string& path) {
  auto file = std::make_unique<SingleFile>();
  AGGREX_TRY(file->Claim(path));
  return file;
}

}  // namespace aggrex
