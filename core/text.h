// Users' text in messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aggrex {

// `text` in single quotes, with control characters escaped and the middle of a long one left out.
std::string Quote(std::string_view text);

// `text` with control characters other than line breaks escaped, so that a terminal only shows it.
std::string Printable(std::string_view text);

// The shortest text that reads back as `number`.
std::string NumberText(double number);

// "; did you mean 'x'?" for the name nearest to `typed`, or a list of `names` if none is near.
std::string Suggest(std::string_view typed, const std::vector<std::string>& names);

// Shell-style matching with *, ? and [...].
bool GlobMatches(const std::string& glob, const std::string& name);

}  // namespace aggrex
