#include "core/job_lists.h"

#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/file.h"
#include "core/round.h"
#include "core/text.h"

namespace aggrex {
namespace {

using Json = nlohmann::json;
using NameSpan = std::span<const std::string>;

// Without blank lines, comments, the space around a line, or the quotes that "Copy as path" adds.
StatusOr<std::vector<std::string>> ReadLines(const std::string& path) {
  const StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return BadUsage("the list ", Quote(path), ": ", text.status().message());
  std::vector<std::string_view> lines;
  for (std::string_view line : absl::StrSplit(*text, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line[0] == '#') continue;
    if (line.size() > 2 && (line[0] == '"' || line[0] == '\'') && line.back() == line[0]) {
      line = line.substr(1, line.size() - 2);
    }
    if (lines.size() == kMaxClients) {
      return BadUsage("the list ", Quote(path), " is past the limit of ", kMaxClients, " clients");
    }
    lines.emplace_back(line);
  }
  if (lines.empty()) return BadUsage("the list ", Quote(path), " is empty");
  return std::vector<std::string>(lines.begin(), lines.end());
}

std::vector<std::string> SplitAtCommas(std::string_view text) {
  std::vector<std::string> items =
      absl::StrSplit(absl::StripSuffix(absl::StripAsciiWhitespace(text), ","), ',');
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

StatusOr<Json> ReadNumbersJson(const std::string& path) {
  AGGREX_ASSIGN(const std::string text, ReadTextFile(path));
  Status status;
  std::set<std::string> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > 1) status.Update(BadInput("it must map each client straight to a number"));
    if (status.ok() && event == Json::parse_event_t::key &&
        !keys.insert(parsed.get<std::string>()).second) {
      status = BadInput(Quote(parsed.get<std::string>()), " is there twice");
    }
    return status.ok();
  };
  try {
    Json json = Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    AGGREX_TRY(status);
    if (json.is_object()) return json;
    return BadInput(R"(it must map each client to a number, as in {"a.safetensors": 600})");
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // "[json.exception.KIND] CAUSE"
    return BadInput("it is not JSON: ", cause.substr(cause.find(' ') + 1, 300));
  }
}

// What the file may call a client, from the most exact name to the least.
using Aliases = std::array<std::string, 4>;

Aliases AliasesOf(const std::string& input, const std::string& id) {
  std::filesystem::path path = std::filesystem::path(input).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return {id, path, path.filename(), path.stem()};
}

StatusOr<std::vector<double>> NumbersFromFile(const std::string& path, NameSpan inputs,
                                              NameSpan ids) {
  AGGREX_ASSIGN(const Json json, ReadNumbersJson(path));
  std::vector<double> numbers;
  std::map<std::string, size_t> users;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Aliases aliases = AliasesOf(inputs[i], ids[i]);
    const auto key = std::ranges::find_if(aliases, [&](const auto& a) { return json.contains(a); });
    if (key == aliases.end()) return BadInput("it has no entry for ", Quote(ids[i]));
    const auto [user, added] = users.emplace(*key, i);
    if (!added && ids[user->second] != ids[i]) {
      return BadInput(Quote(*key), " could mean ", Quote(ids[user->second]), " or ", Quote(ids[i]),
                      "; write the whole id");
    }
    const Json& value = json[*key];
    // "1.000" in quotes may be a thousand, so only whole numbers are taken from text.
    uint64_t whole = 0;
    if (value.is_string() && absl::SimpleAtoi(value.get<std::string>(), &whole)) {
      numbers.push_back(whole);
    } else if (value.is_number()) {
      numbers.push_back(value.get<double>());
    } else {
      return BadInput("the entry for ", Quote(*key), " is ", Quote(value.dump()),
                      "; write a plain number, without quotes");
    }
  }
  return numbers;
}

StatusOr<std::vector<double>> ParseNumbers(std::string_view option, std::string_view text,
                                           NameSpan inputs, NameSpan ids) {
  std::vector<double> numbers;
  for (const std::string& item : SplitAtCommas(text)) {
    if (absl::SimpleAtod(item, &numbers.emplace_back())) continue;
    const std::string path(absl::StripPrefix(text, "@"));
    std::error_code error;
    if (!std::filesystem::exists(path, error)) {
      return BadUsage(option, " takes numbers between commas, or a JSON file: ", Quote(item),
                      " is not a number, and there is no file ", Quote(path));
    }
    // Too few ids is the job's error to report.
    auto read = NumbersFromFile(path, inputs, ids.size() == inputs.size() ? ids : inputs);
    if (read.ok()) return read;
    return BadUsage(option, " ", Quote(path), ": ", read.status().message());
  }
  return numbers;
}

}  // namespace

StatusOr<std::vector<std::string>> ExpandInputs(std::span<const std::string> arguments) {
  std::vector<std::string> inputs;
  for (const std::string& argument : arguments) {
    if (!argument.starts_with('@')) {
      inputs.push_back(argument);
      continue;
    }
    AGGREX_ASSIGN(std::vector<std::string> lines, ReadLines(argument.substr(1)));
    for (std::string& line : lines) {
      const char* home = line.starts_with("~/") ? std::getenv("HOME") : nullptr;
      if (home != nullptr) line.replace(0, 1, home);
      inputs.push_back(std::move(line));
    }
  }
  return inputs;
}

StatusOr<std::vector<std::string>> ParseIds(std::string_view text) {
  if (text.starts_with('@')) return ReadLines(std::string(text.substr(1)));
  std::vector<std::string> ids = SplitAtCommas(text);
  if (std::ranges::contains(ids, "")) return BadUsage("--ids ", Quote(text), " has an empty id");
  return ids;
}

StatusOr<std::vector<double>> ParseWeights(std::string_view text, NameSpan inputs, NameSpan ids) {
  return ParseNumbers("--weights", text, inputs, ids);
}

StatusOr<std::vector<int64_t>> ParseStartRounds(std::string_view text, NameSpan inputs,
                                                NameSpan ids) {
  AGGREX_ASSIGN(const auto numbers, ParseNumbers("--start-rounds", text, inputs, ids));
  for (const double number : numbers) {
    if (number >= 1 && number <= 0x1p53 && number == std::floor(number)) continue;
    return BadUsage("--start-rounds takes whole numbers from 1, not ", NumberText(number));
  }
  return std::vector<int64_t>(numbers.begin(), numbers.end());
}

}  // namespace aggrex
