#include "core/format_support.h"

#include <algorithm>

#include "core/format.h"

namespace aggrex {

Status CheckTensorCount(size_t count) {
  if (count <= kMaxTensors) return OkStatus();
  return BadInput("it has more than the limit of ", kMaxTensors, " tensors");
}

StatusOr<std::string> ReadStart(const ByteSource& file) {
  return ReadHeader(file, 0, std::min<int64_t>(file.size(), 64));
}

Status NotA(std::string_view kind, std::string_view start) {
  std::string_view instead = "its first bytes are not those of one";
  if (start.empty()) {
    instead = "it is empty";
  } else if (start.starts_with("version https://git-lfs")) {
    instead = "it is a Git LFS pointer; fetch the file itself with `git lfs pull`";
  } else if (start.starts_with("PK")) {
    instead = "it is a zip archive; if torch.save wrote it, name it .pt, or if NumPy did, .npz";
  } else if (start.starts_with("\x93NUMPY")) {
    instead = "it looks like a NumPy array; name it .npy";
  } else if (start.starts_with("\x1F\x8B\x08")) {
    instead = "it is compressed with gzip; unpack it first";
  } else if (start.size() > 9 && start.substr(7, 2) == std::string_view("\0{", 2)) {
    instead = "it looks like safetensors; name it .safetensors";
  }
  return BadInput("it is not a ", kind, ": ", instead);
}

StatusOr<std::string> ReadHeader(const ByteSource& file, int64_t offset, uint64_t size) {
  if (size > kMaxHeaderBytes) {
    return BadInput("its header of ", size, " bytes is past the limit of ", kMaxHeaderBytes);
  }
  if (offset + static_cast<int64_t>(size) > file.size()) {
    return BadInput("the file is cut short within its header");
  }
  std::string header(size, '\0');
  AGGREX_TRY(file.Read(offset, std::as_writable_bytes(std::span(header))));
  return header;
}

}  // namespace aggrex
