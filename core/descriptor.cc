#include "core/descriptor.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace aggrex {

std::string SystemCause() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const int cause = errno;  // A caller may be about to report it.
  close(number_);
  errno = cause;
}

Status Descriptor::Read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(number_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Failure("cannot read: ", SystemCause());
    if (count == 0) return Failure("the file shrank while it was being read");
    out = out.subspan(count);
    offset += count;
  }
  return OkStatus();
}

Status Descriptor::Write(int64_t offset, std::span<const std::byte> data) const {
  while (!data.empty()) {
    const ssize_t count = pwrite(number_, data.data(), data.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Failure("cannot write: ", SystemCause());
    data = data.subspan(count);
    offset += count;
  }
  return OkStatus();
}

}  // namespace aggrex
