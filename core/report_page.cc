// A round's result as a page.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "core/page.h"
#include "core/report.h"
#include "core/text.h"

namespace aggrex {
namespace {

using Rows = std::vector<std::vector<std::string>>;
using Accepted = RoundResult::Accepted;

// So that a page stays small whatever the number of clients.
constexpr size_t kMaxRows = 200;
constexpr size_t kMaxPoints = 5000;
constexpr size_t kMaxLabels = 10;

double Median(std::vector<double> numbers) {
  std::ranges::nth_element(numbers, numbers.begin() + numbers.size() / 2);
  return numbers[numbers.size() / 2];
}

// How far each number is from the median, in units of the larger of `least` and 3.5 robust standard
// deviations (Iglewicz and Hoaglin's rule). NaN counts as typical.
std::vector<double> Oddness(std::vector<double> numbers, double least) {
  std::vector<double> known = numbers;
  std::erase_if(known, [](double number) { return !std::isfinite(number); });
  if (known.size() < 3) return std::vector<double>(numbers.size());
  const double middle = Median(known);
  for (double& number : known) number = std::abs(number - middle);
  const double unit = std::max(3.5 * 1.4826 * Median(known), least);
  for (double& number : numbers) number = std::isnan(number) ? 0 : (number - middle) / unit;
  return numbers;
}

struct Profile {
  const Accepted* client;
  double norm;    // Its oddness; beyond ±1, it is an outlier.
  double cosine;  // The same, but only too little agreement counts.

  double oddness() const { return std::max(std::abs(norm), -cosine); }
  std::string Verdict() const {
    const char* size = norm > 1 ? "large" : norm < -1 ? "small" : "";
    return absl::StrCat(size, *size != 0 && cosine < -1 ? ", " : "",
                        cosine < -1 ? "disagrees" : "");
  }
};

// The oddest first.
std::vector<Profile> Profiles(std::span<const Accepted> clients) {
  std::vector<double> norms, cosines;
  for (const Accepted& client : clients) {
    norms.push_back(std::log2(client.agreement->norm));
    cosines.push_back(client.agreement->cosine);
  }
  norms = Oddness(std::move(norms), 1);
  cosines = Oddness(std::move(cosines), 0.2);
  std::vector<Profile> profiles;
  profiles.reserve(clients.size());
  for (size_t i = 0; i < clients.size(); ++i)
    profiles.push_back({&clients[i], norms[i], cosines[i]});
  std::ranges::stable_sort(profiles, std::greater(), &Profile::oddness);
  return profiles;
}

void AddRows(Page& page, const Rows& rows, size_t total) {
  page.AddTable(rows);
  if (const size_t shown = rows.size() - 1; shown < total)
    page.AddParagraph(absl::StrCat(total - shown, " more are not listed."));
}

std::string Figure(double number) {
  return std::isnan(number) ? "none" : absl::StrFormat("%.4g", number);
}

void AddClients(Page& page, std::span<const Accepted> clients) {
  const std::vector<Profile> profiles = Profiles(clients);
  const size_t outliers =
      std::ranges::count_if(profiles, [](const Profile& p) { return p.oddness() > 1; });
  page.AddParagraph(absl::StrCat(
      "Agreement is the cosine between a client's update, before any stage, and the round's. ",
      outliers, outliers == 1 ? " client is an outlier" : " clients are outliers",
      outliers == 0 ? "." : " (triangles)."));

  Plot plot = {"Norm", "Agreement"};
  Rows rows = {{"Client", "Weight", "Norm", "Agreement", "Outlier"}};
  const size_t stride = (profiles.size() + kMaxPoints - 1) / kMaxPoints;
  for (size_t i = 0; i < profiles.size(); ++i) {
    const Accepted& client = *profiles[i].client;
    const auto [norm, cosine] = *client.agreement;
    if (i < kMaxRows || i % stride == 0)
      plot.points.push_back(
          {norm, cosine, client.id, i < outliers, i < std::min(outliers, kMaxLabels)});
    if (i < kMaxRows) {
      rows.push_back({client.id, NumberText(client.weight.value_or(1)), Figure(norm),
                      Figure(cosine), profiles[i].Verdict()});
    }
  }
  page.AddPlot(plot);
  if (stride > 1)
    page.AddParagraph(absl::StrCat("Past the table's clients, one in ", stride, " is drawn."));
  AddRows(page, rows, profiles.size());
}

// Empty for a number by client, which only the JSON report has room for.
struct Cell {
  std::string operator()(int64_t count) const { return absl::StrCat(count); }
  std::string operator()(double number) const { return absl::StrCat(number); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const std::map<std::string, double>& /*scores*/) const { return ""; }
  std::string operator()(const std::vector<std::string>& ids) const {
    if (ids.empty() || ids.size() > kMaxRows) return absl::StrCat(ids.size(), " clients");
    std::string text;
    for (const std::string& id : ids) absl::StrAppend(&text, text.empty() ? "" : ", ", id);
    return text;
  }
};

void AddFindings(Page& page, const Findings& findings) {
  Rows rows = {{"Stage", "Measurement", "Value"}};
  for (const auto& [label, measured] : findings.measurements) {
    for (const auto& [name, value] : measured) {
      if (std::string cell = std::visit(Cell(), value); !cell.empty())
        rows.push_back({label, name, std::move(cell)});
    }
  }
  if (rows.size() > 1 || !findings.notes.empty()) page.AddHeading("Measurements");
  if (rows.size() > 1) page.AddTable(rows);
  for (const std::string& note : findings.notes) page.AddParagraph(note);
}

}  // namespace

std::string ReportPage(const RoundResult& result) {
  Page page(absl::StrCat("Round ", result.round));
  page.AddParagraph(absl::StrCat("Pipeline: ", result.spec));
  if (result.findings.diagnostics) {
    page.AddParagraph(
        "This round is differentially private, so this page says nothing about its "
        "clients, not even their number.");
    AddFindings(page, result.findings);
    return page.Html();
  }
  page.AddParagraph(absl::StrCat(
      "Accepted: ", result.accepted.size(), ". Left out: ", result.rejected.size(), ".",
      result.total_weight ? " Total weight: " + NumberText(*result.total_weight) + "." : "",
      " Seed: ", result.seed, "."));

  page.AddHeading("Clients");
  if (!result.accepted.empty() && result.accepted[0].agreement) {
    AddClients(page, result.accepted);
  } else {
    page.AddParagraph(
        "Single clients were not measured. That takes their model files on one "
        "machine, and a pipeline that does not hide them.");
  }
  if (!result.rejected.empty()) {
    Rows rows = {{"Client", "Reason"}};
    for (size_t i = 0; i < std::min(result.rejected.size(), kMaxRows); ++i)
      rows.push_back({result.rejected[i].id, result.rejected[i].reason});
    page.AddHeading("Left out");
    AddRows(page, rows, result.rejected.size());
  }
  AddFindings(page, result.findings);
  return page.Html();
}

}  // namespace aggrex
