// A kept upload is a message named SERIAL.ROUND.START_ROUND.MADE_FOR.TOKEN.message.
#include "server/uploads.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/file.h"
#include "core/text.h"

namespace aggrex::net {

StatusOr<std::vector<Upload>> Uploads::Recover(int64_t round) {
  const bool first = !descriptor_;
  if (first) descriptor_ = Descriptor(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!descriptor_) return Failure("cannot open ", Quote(folder_), ": ", SystemCause());
  AGGREX_ASSIGN(const std::vector<std::string> names, ListFolder(folder_));
  std::map<uint64_t, Upload> by_serial;
  for (const std::string& name : names) {
    const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
    Upload upload{absl::StrCat(folder_, "/", name)};
    Contribution& contribution = upload.contribution;
    uint64_t serial = 0;
    if (parts.size() == 6 && absl::SimpleAtoi(parts[0], &serial) &&
        absl::SimpleAtoi(parts[1], &contribution.round) &&
        absl::SimpleAtoi(parts[2], &contribution.start_round) &&
        absl::SimpleAtoi(parts[3], &upload.made_for) &&
        absl::SimpleAtoi(parts[4], &contribution.token) && contribution.round == round) {
      by_serial[serial] = std::move(upload);
      serial_ = std::max(serial_.load(), serial + 1);
    } else if (first || name.ends_with(".message")) {
      unlink(upload.path.c_str());
    }
  }
  std::vector<Upload> uploads;
  uploads.reserve(by_serial.size());
  for (auto& [serial, upload] : by_serial) uploads.push_back(std::move(upload));
  return uploads;
}

Uploads::Draft::~Draft() { unlink(path_.c_str()); }

Status Uploads::Draft::Receive(Link& link, int64_t limit) {
  AGGREX_ASSIGN(const auto file, NewFile::Create(path_));
  AGGREX_TRY(ReceivePieces(link, limit, *file));
  return file->Commit();
}

Status Uploads::Keep(Upload& upload) {
  const auto [round, start_round, token] = upload.contribution;
  std::string path = absl::StrCat(folder_, "/", serial_++, ".", round, ".", start_round, ".",
                                  upload.made_for, ".", token, ".message");
  if (std::rename(upload.path.c_str(), path.c_str()) != 0 || fsync(descriptor_.number()) != 0) {
    return Failure("cannot write ", Quote(path), ": ", SystemCause());
  }
  upload.path = std::move(path);
  return OkStatus();
}

}  // namespace aggrex::net
