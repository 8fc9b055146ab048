// ReadTextFile: text as editors and shells on any system save it.
#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "core/descriptor.h"
#include "core/file.h"

namespace aggrex {
namespace {

StatusOr<std::string> ReadStream(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!file || fstat(file.number(), &info) != 0) return BadInput("cannot open: ", SystemCause());
  std::string bytes;
  if (info.st_size <= kMaxTextBytes) bytes.reserve(info.st_size);
  while (std::max<int64_t>(info.st_size, bytes.size()) <= kMaxTextBytes) {
    char piece[16384];
    const ssize_t count = read(file.number(), piece, sizeof piece);
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) return BadInput("cannot read: ", SystemCause());
    if (count > 0) bytes.append(piece, count);
  }
  return BadInput("it is larger than the limit of ", kMaxTextBytes, " bytes for a text file");
}

// Windows PowerShell writes UTF-16, with a byte-order mark, when output is redirected.
StatusOr<std::string> FromUtf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return BadInput("it is UTF-16; save it as UTF-8");
  const absl::Cleanup close = [&] { iconv_close(converter); };
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  if (in_left > 0) return BadInput("it starts as UTF-16 but is not; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

StatusOr<std::string> ReadTextFile(const std::string& path) {
  AGGREX_ASSIGN(std::string text, ReadStream(path));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    AGGREX_ASSIGN(text, FromUtf16(std::move(text)));
  }
  if (text.contains('\0')) {
    return BadInput("it holds NUL bytes, so it is not text; save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  return text;
}

}  // namespace aggrex
