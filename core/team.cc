#include "core/team.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/bytes.h"
#include "xxhash.h"

namespace aggrex {
namespace {

// Why a member has come to a meeting. With kFailed added, its parcels hold an error.
constexpr int kData = 0;
constexpr int kSettle = 1;
constexpr int kEnd = 2;
constexpr int kFailed = 4;

std::string NumberBytes(uint64_t number) {
  return std::string(AsText(std::as_bytes(std::span(&number, 1))));
}

uint64_t NumberAt(std::string_view bytes) {
  uint64_t number = 0;
  std::memcpy(&number, bytes.data(), sizeof(number));
  return number;
}

}  // namespace

std::string Pack(std::span<const std::string> items) {
  size_t size = 0;
  for (const std::string& item : items) size += sizeof(uint64_t) + item.size();
  std::string packed;
  packed.reserve(size);
  for (const std::string& item : items) absl::StrAppend(&packed, NumberBytes(item.size()), item);
  return packed;
}

std::vector<std::string_view> Unpack(std::string_view packed) {
  std::vector<std::string_view> items;
  while (!packed.empty()) {
    items.push_back(packed.substr(sizeof(uint64_t), NumberAt(packed)));
    packed.remove_prefix(sizeof(uint64_t) + items.back().size());
  }
  return items;
}

std::string PackStatus(const Status& status) {
  if (status.ok()) return "";
  return absl::StrCat(std::string(1, static_cast<char>(status.code())), status.message());
}

Status UnpackStatus(std::string_view packed) {
  if (packed.empty()) return OkStatus();
  return {static_cast<absl::StatusCode>(packed[0]), packed.substr(1)};
}

Team::Range Team::ShareOf(size_t count, int rank) const {
  const auto begin = [&](size_t r) { return r * (count / size_) + std::min(r, count % size_); };
  return {begin(rank), begin(rank + 1)};
}

StatusOr<std::vector<std::string>> Team::Meet(int mark, std::span<const std::string_view> parcels) {
  AGGREX_TRY(error_);
  for (int r = 0; r < size_; ++r) bytes_sent_ += r == rank_ ? 0 : parcels[r].size();
  std::vector<Parcel> received = Transfer(mark, parcels);

  ended_ = std::ranges::any_of(received, [](const Parcel& p) { return (p.mark & kEnd) != 0; });
  const auto failed =
      std::ranges::find_if(received, [](const Parcel& p) { return (p.mark & kFailed) != 0; });
  if (failed != received.end()) {
    const Status cause = UnpackStatus(failed->bytes);
    const auto rank = failed - received.begin();
    return error_ = rank == 0 ? cause : At(cause, "rank ", rank);
  }
  std::vector<std::string> bytes;
  for (Parcel& parcel : received) {
    if (parcel.mark != mark)
      return error_ = Failure("the ranks are out of step; did all get the same command?");
    bytes.push_back(std::move(parcel.bytes));
  }
  return bytes;
}

// A rank outside the team stands for nobody.
StatusOr<std::vector<std::string>> Team::SendTo(int rank, std::string_view bytes) {
  std::vector<std::string_view> parcels(size_);
  if (rank >= 0 && rank < size_) parcels[rank] = bytes;
  return Meet(kData, parcels);
}

StatusOr<std::vector<std::string>> Team::Gather(std::string_view own) { return SendTo(0, own); }

StatusOr<std::vector<std::string>> Team::AllGather(std::string_view own) {
  return Meet(kData, std::vector(size_, own));
}

StatusOr<int64_t> Team::Sum(int64_t own) {
  AGGREX_ASSIGN(const auto terms, AllGather(NumberBytes(own)));
  uint64_t sum = 0;
  for (const std::string& term : terms) sum += NumberAt(term);
  return sum;
}

Status Team::Reduce(absl::FunctionRef<StatusOr<std::string>()> save,
                    absl::FunctionRef<Status(std::string_view)> merge) {
  for (int step = 1; step < size_; step *= 2) {
    const bool sends = rank_ % (2 * step) == step;
    AGGREX_ASSIGN(const std::string saved, sends ? save() : std::string());
    AGGREX_ASSIGN(const auto received, SendTo(sends ? rank_ - step : -1, saved));
    if (rank_ % (2 * step) == 0 && rank_ + step < size_) AGGREX_TRY(merge(received[rank_ + step]));
  }
  return OkStatus();
}

Status Team::Broadcast(std::string& bytes) {
  for (int step = std::bit_floor<unsigned>(size_ - 1); step > 0; step /= 2) {
    AGGREX_ASSIGN(auto received, SendTo(rank_ % (2 * step) == 0 ? rank_ + step : -1, bytes));
    if (rank_ % (2 * step) == step) bytes = std::move(received[rank_ - step]);
  }
  return OkStatus();
}

Status Team::Spread(std::span<Status> statuses) {
  std::vector<std::string> errors;
  for (size_t i = 0; i < statuses.size(); ++i) {
    if (!statuses[i].ok()) errors.push_back(NumberBytes(i) + PackStatus(statuses[i]));
  }
  AGGREX_ASSIGN(const auto all, AllGather(Pack(errors)));
  for (const std::string& packed : all) {
    for (const std::string_view error : Unpack(packed))
      statuses[NumberAt(error)] = UnpackStatus(error.substr(sizeof(uint64_t)));
  }
  return OkStatus();
}

Status Team::CheckSame(std::string_view bytes, std::string_view what) {
  AGGREX_ASSIGN(const auto hashes, AllGather(NumberBytes(XXH3_64bits(bytes.data(), bytes.size()))));
  const auto other = std::ranges::find_if(hashes, [&](const auto& h) { return h != hashes[0]; });
  if (other == hashes.end()) return OkStatus();
  return Failure("ranks 0 and ", other - hashes.begin(), " differ in ", what);
}

Status Team::Tell(int mark, const Status& own) {
  const std::string error = PackStatus(own);
  return Meet(own.ok() ? mark : mark | kFailed, std::vector<std::string_view>(size_, error))
      .status();
}

Status Team::Settle(const Status& own) {
  Status agreed = Tell(kSettle, own);
  if (!ended_) error_ = OkStatus();
  return agreed;
}

Status Team::End(const Status& own) {
  const Status agreed = Tell(kEnd, own);
  error_ = OkStatus();
  ended_ = false;
  return leads() ? agreed : Status(agreed.code(), "");
}

}  // namespace aggrex
