#include "core/text.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "utf8_validity.h"

namespace aggrex {
namespace {

// Counts a swap of neighbours as one edit.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1), last(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string out;
  for (size_t i = 0, valid_to = 0; i < text.size(); ++i) {
    if (i >= valid_to) valid_to = i + utf8_range::SpanStructurallyValid(text.substr(i));
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {
      absl::StrAppendFormat(&out, "\\u%04x", next);
      ++i;
    } else if (i == valid_to || (absl::ascii_iscntrl(byte) && byte != '\n')) {
      absl::StrAppendFormat(&out, "\\x%02x", byte);
    } else {
      out += text[i];
    }
  }
  return out;
}

std::string Quote(std::string_view text) {
  constexpr size_t kEnd = 150;
  const std::string shown = text.size() > 2 * kEnd ? absl::StrCat(text.substr(0, kEnd), "...",
                                                                  text.substr(text.size() - kEnd))
                                                   : std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(Printable(shown), {{"\n", "\\n"}}), "'");
}

std::string NumberText(double number) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number).ptr};
}

std::string Suggest(std::string_view typed, const std::vector<std::string>& names) {
  if (names.empty()) return "; there are none";
  const std::string lower = absl::AsciiStrToLower(typed.substr(0, 100));
  auto distance = [&](const std::string& name) {
    const bool part = lower.size() > 2 && (name.starts_with(lower) || lower.starts_with(name));
    return std::min(EditDistance(lower, name), part ? size_t{2} : SIZE_MAX);
  };
  const std::string& nearest = *std::ranges::min_element(names, {}, distance);
  if (distance(nearest) <= std::max<size_t>(2, lower.size() / 3)) {
    return absl::StrCat("; did you mean '", nearest, "'?");
  }
  return absl::StrCat("; the choices are ", absl::StrJoin(names, ", "));
}

bool GlobMatches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

}  // namespace aggrex
