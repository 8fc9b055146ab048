// How aggrex reports errors. The code of a status says whose fault it is.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace aggrex {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

// The data is at fault. Where it is a client's, that client is bad and may be skipped.
template <typename... Parts>
Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}
inline bool IsBadInput(const Status& status) { return absl::IsInvalidArgument(status); }

// The spec or the options are at fault: exit status 2.
template <typename... Parts>
Status BadUsage(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}
inline bool IsBadUsage(const Status& status) { return absl::IsFailedPrecondition(status); }

// The round cannot go on, and no client is to blame.
template <typename... Parts>
Status Failure(const Parts&... parts) {
  return absl::AbortedError(absl::StrCat(parts...));
}

// Puts "`place`: " before the message of an error.
template <typename... Parts>
Status At(const Status& status, const Parts&... place) {
  if (status.ok()) return status;
  return Status(status.code(), absl::StrCat(place..., ": ", status.message()));
}

}  // namespace aggrex

// Returns from the calling function if `expression` gives an error.
#define AGGREX_TRY(expression)                                             \
  do {                                                                     \
    if (::absl::Status tried_ = (expression); !tried_.ok()) return tried_; \
  } while (false)

// The same for a StatusOr, whose value is assigned to `target`.
#define AGGREX_ASSIGN(target, expression) \
  AGGREX_ASSIGN_VIA(AGGREX_JOIN(result_, __LINE__), target, expression)
#define AGGREX_ASSIGN_VIA(result, target, expression)  \
  auto result = (expression);                          \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
#define AGGREX_JOIN(a, b) AGGREX_JOIN_EXPANDED(a, b)
#define AGGREX_JOIN_EXPANDED(a, b) a##b
