// Files that are read piece by piece, and replaced whole.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/bytes.h"

namespace aggrex {

inline constexpr int64_t kMaxTextBytes = int64_t{1} << 29;

// Errors here name the cause; callers add the path. Any number of files may be open at once: past
// half of the process's descriptors, a file is opened anew for each read.
StatusOr<ByteSourcePtr> OpenFile(const std::string& path);

// A small text file, such as a spec or a list of inputs, as UTF-8 without a byte-order mark and
// with "\n" line ends. It may be UTF-16, and it may be a pipe.
StatusOr<std::string> ReadTextFile(const std::string& path);

// The names in a folder, sorted.
StatusOr<std::vector<std::string>> ListFolder(const std::string& path);

// The files that one job reads. Thread-safe.
class InputFiles {
 public:
  // As OpenFile.
  StatusOr<ByteSourcePtr> Open(const std::string& path);
  // Fails, naming the file, if one was written to, replaced or removed since it was opened.
  Status CheckUnchanged() const;

 private:
  mutable std::mutex mutex_;
  std::vector<ByteSourcePtr> files_;
};

// Call before starting threads that will open `count` files: once a process has threads, Linux
// stalls for milliseconds each time that its table of descriptors grows.
void ExpectOpenFiles(size_t count);

// A file that takes the place of `path` on Commit, and leaves nothing behind otherwise: a
// Transaction of one file. Errors name the path.
class NewFile : public ByteSink {
 public:
  static StatusOr<std::unique_ptr<NewFile>> Create(const std::string& path);
  virtual Status Commit() = 0;
};

}  // namespace aggrex
