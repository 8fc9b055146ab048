// Lines on standard error.
#pragma once

#include <cstdio>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "core/status.h"
#include "core/text.h"

namespace aggrex::net {

// One line, whatever the parts hold.
template <typename... Parts>
void Say(const Parts&... parts) {
  const std::string line = absl::StrReplaceAll(Printable(absl::StrCat(parts...)), {{"\n", "\\n"}});
  std::fprintf(stderr, "%s\n", line.c_str());
}

// The same after the time.
template <typename... Parts>
void Log(const Parts&... parts) {
  Say(absl::FormatTime("%Y-%m-%dT%H:%M:%SZ ", absl::Now(), absl::UTCTimeZone()), parts...);
}

}  // namespace aggrex::net
