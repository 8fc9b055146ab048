#include "core/report.h"

#include "absl/strings/str_join.h"
#include "core/text.h"
#include "nlohmann/json.hpp"

namespace aggrex {
namespace {

using Json = nlohmann::json;

constexpr size_t kShownClients = 5;

Json ToJson(std::optional<double> number) { return number ? Json(*number) : Json(); }

Json ToJson(const Measurements& measurements) {
  Json stages = Json::object();
  for (const auto& [label, measured] : measurements) {
    Json& stage = stages[label] = Json::object();
    for (const auto& [name, value] : measured)
      stage[name] = std::visit([](const auto& v) { return Json(v); }, value);
  }
  return stages;
}

// Empty for what is too long to summarise.
struct Brief {
  std::string operator()(int64_t count) const { return absl::StrCat(count); }
  std::string operator()(double number) const { return absl::StrCat(number); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const std::map<std::string, double>& /*scores*/) const { return ""; }
  std::string operator()(const std::vector<std::string>& ids) const {
    if (ids.empty() || ids.size() > kShownClients) return absl::StrCat(ids.size(), " clients");
    return absl::StrJoin(ids, " ",
                         [](std::string* out, const std::string& id) { *out += Quote(id); });
  }
};

void AppendMeasurements(const Measurements& measurements, std::string_view mark,
                        std::string& text) {
  for (const auto& [label, measured] : measurements) {
    std::vector<std::string> parts;
    for (const auto& [name, value] : measured) {
      const std::string brief = std::visit(Brief(), value);
      if (!brief.empty()) parts.push_back(absl::StrCat(name, " ", brief));
    }
    if (!parts.empty())
      absl::StrAppend(&text, "  ", label, mark, ": ", absl::StrJoin(parts, ", "), "\n");
  }
}

}  // namespace

std::string ReportJson(const RoundResult& result) {
  Json report = {{"round", result.round},
                 {"spec", result.spec},
                 {"seed", result.seed},
                 {"total_weight", ToJson(result.total_weight)},
                 {"accepted", Json::array()},
                 {"rejected", Json::array()},
                 {"measurements", ToJson(result.findings.measurements)},
                 {"notes", result.findings.notes}};
  for (const auto& client : result.accepted)
    report["accepted"].push_back({{"id", client.id}, {"weight", ToJson(client.weight)}});
  for (const auto& client : result.rejected)
    report["rejected"].push_back({{"id", client.id}, {"reason", client.reason}});
  if (result.findings.diagnostics) {
    report["diagnostics"] = ToJson(*result.findings.diagnostics);
    report["operator_only"] = {"accepted", "rejected", "total_weight", "diagnostics"};
  }
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string Summary(const RoundResult& result) {
  const size_t accepted = result.accepted.size();
  std::string text =
      absl::StrCat("Round ", result.round, ": ", accepted, accepted == 1 ? " client" : " clients");
  if (result.total_weight)
    absl::StrAppend(&text, " of total weight ", NumberText(*result.total_weight));
  if (!result.rejected.empty()) absl::StrAppend(&text, ", ", result.rejected.size(), " left out");
  text += "\n";
  for (size_t i = 0; i < std::min(result.rejected.size(), kShownClients); ++i) {
    absl::StrAppend(&text, "  left out ", Quote(result.rejected[i].id), ": ",
                    result.rejected[i].reason, "\n");
  }
  AppendMeasurements(result.findings.measurements, "", text);
  if (result.findings.diagnostics)
    AppendMeasurements(*result.findings.diagnostics, " (not private)", text);
  for (const std::string& note : result.findings.notes)
    absl::StrAppend(&text, "  note: ", note, "\n");
  return Printable(text);
}

}  // namespace aggrex
