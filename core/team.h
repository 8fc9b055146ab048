// Processes that run one round together. An executor brings the transport; the rest is built here.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/status.h"

namespace aggrex {

// One member's end. Not thread-safe.
//
// All members call the same methods in the same order, except that one which has failed goes
// straight to Settle or End. Whatever the others are in then returns its error, as does every call
// up to their own Settle or End. So nobody waits for a member that has given up.
class Team {
 public:
  Team(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Team() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // The leader alone reads the state and writes files.
  bool leads() const { return rank_ == 0; }
  int64_t bytes_sent() const { return bytes_sent_; }

  // A member's part of `count` items. Parts follow each other in rank order, the larger first.
  struct Range {
    size_t begin;
    size_t end;
    bool contains(size_t item) const { return item >= begin && item < end; }
    template <typename T>
    std::span<T> of(std::span<T> items) const {
      return items.subspan(begin, end - begin);
    }
  };
  Range ShareOf(size_t count, int rank) const;
  Range Share(size_t count) const { return ShareOf(count, rank_); }

  // What each member gave, by rank: at the leader alone, or at all.
  StatusOr<std::vector<std::string>> Gather(std::string_view own);
  StatusOr<std::vector<std::string>> AllGather(std::string_view own);
  StatusOr<int64_t> Sum(int64_t own);
  // Folds up a binary tree. A member merges what higher ranks saved, in rank order, and then saves
  // once; the leader, who ends up with all, does not save.
  Status Reduce(absl::FunctionRef<StatusOr<std::string>()> save,
                absl::FunctionRef<Status(std::string_view saved)> merge);
  // Replaces `bytes` by the leader's.
  Status Broadcast(std::string& bytes);
  // Gives every member the errors that any has.
  Status Spread(std::span<Status> statuses);
  // Fails, naming `what`, unless all members give the same bytes.
  Status CheckSame(std::string_view bytes, std::string_view what);

  // Returns the same at all members: OK, or the error of the lowest rank. The team then goes on.
  Status Settle(const Status& own);
  // The same as the last call of a job, on every path. So that an error is told once, it has its
  // message at the leader and none at the others.
  Status End(const Status& own);

 protected:
  struct Parcel {
    int mark = 0;
    std::string bytes;
  };
  // Sends `mark` and parcels[r] to each member r, this one included, and returns what each sent
  // here. Parcels have any size. If a member is lost, the transport ends all processes.
  virtual std::vector<Parcel> Transfer(int mark, std::span<const std::string_view> parcels) = 0;

 private:
  StatusOr<std::vector<std::string>> Meet(int mark, std::span<const std::string_view> parcels);
  StatusOr<std::vector<std::string>> SendTo(int rank, std::string_view bytes);
  Status Tell(int mark, const Status& own);

  int rank_;
  int size_;
  int64_t bytes_sent_ = 0;
  Status error_;
  bool ended_ = false;  // Some member has left.
};

// Several strings as one, and back, between members of a team.
std::string Pack(std::span<const std::string> items);
std::vector<std::string_view> Unpack(std::string_view packed);
// The same for an error; OK is the empty string.
std::string PackStatus(const Status& status);
Status UnpackStatus(std::string_view packed);

}  // namespace aggrex
