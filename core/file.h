// Files that are read piece by piece, and replaced whole.
#pragma once

#include <memory>
#include <string>

#include "core/bytes.h"

namespace aggrex {

// Errors here name the cause; callers add the path.
StatusOr<ByteSourcePtr> OpenFile(const std::string& path);

// A small text file, such as a spec or a list of inputs, as UTF-8 without a byte-order mark.
StatusOr<std::string> ReadTextFile(const std::string& path);

// A file that takes the place of `path` on Commit, and leaves nothing behind otherwise.
class NewFile : public ByteSink {
 public:
  static StatusOr<std::unique_ptr<NewFile>> Create(const std::string& path);
  virtual Status Commit() = 0;
};

}  // namespace aggrex
