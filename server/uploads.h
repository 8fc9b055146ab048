// The messages of the open round, on disk from before they are acknowledged until its result is.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "core/descriptor.h"
#include "server/journal.h"
#include "server/link.h"

namespace aggrex::net {

struct Upload {
  std::string path;
  Contribution contribution;
  int64_t made_for = 0;  // The round whose file its client had.
};

// File names hold only numbers. Thread-safe.
class Uploads {
 public:
  explicit Uploads(std::string folder) : folder_(std::move(folder)) {}

  // Gives the uploads that were kept for `round`, in order of arrival, and removes the others.
  // The first call also removes the drafts that a killed server left.
  StatusOr<std::vector<Upload>> Recover(int64_t round);

  // A durable file that does not count yet, and is removed with this object.
  class Draft {
   public:
    explicit Draft(std::string path) : path_(std::move(path)) {}
    Draft(const Draft&) = delete;
    ~Draft();
    Status Receive(Link& link, int64_t limit);
    const std::string& path() const { return path_; }

   private:
    std::string path_;
  };
  Draft NewDraft() { return Draft(absl::StrCat(folder_, "/", serial_++, ".part")); }

  // Moves a draft to the name that Recover looks for, durably.
  Status Keep(Upload& upload);

 private:
  std::string folder_;
  Descriptor descriptor_;
  std::atomic<uint64_t> serial_ = 0;
};

}  // namespace aggrex::net
