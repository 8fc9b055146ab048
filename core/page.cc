#include "core/page.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/text.h"

namespace aggrex {
namespace {

// The policy is a second guard: no script would run, and nothing would load.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: break-word; }
h2 { font-size: 1.15rem; margin-top: 2rem; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #8884;
         vertical-align: top; max-width: 26rem; }
svg { display: block; width: 100%; fill: currentColor; font-size: 12px; }
line { stroke: #8884; }
.name line { stroke: #888; }
circle { fill: #2f7ed8; fill-opacity: .7; }
.marked { fill: #e0531f; }
</style>
)";

// The plotting area within a picture of 720 by 340.
constexpr double kLeft = 70, kRight = 700, kTop = 14, kBottom = 292;

std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(Printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// Maps the numbers of one axis to positions from `from` to `to`.
class Axis {
 public:
  Axis(const std::vector<double>& values, double from, double to) : from_(from), to_(to) {
    const auto [least, most] = std::ranges::minmax(values);
    logarithmic_ = least > 0 && most > 30 * least;
    low_ = Scaled(least);
    high_ = Scaled(most);
    double margin = std::max(0.06 * (high_ - low_), 0.002 * std::abs(high_));
    if (margin < 1e-300) margin = 1;
    low_ -= margin;
    high_ += margin;
  }

  double Place(double value) const {
    return from_ + (Scaled(value) - low_) / (high_ - low_) * (to_ - from_);
  }

  // Up to eight round numbers.
  std::vector<double> Ticks() const {
    const double rough = (high_ - low_) / 7;
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    double step = unit * (rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
    if (logarithmic_) step = std::max(step, 1.0);
    std::vector<double> ticks;
    for (int64_t i = std::ceil(low_ / step); i * step <= high_; ++i)
      ticks.push_back(logarithmic_ ? std::pow(10, i * step) : i * step);
    return ticks;
  }

 private:
  double Scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  double from_;
  double to_;
  bool logarithmic_;
  double low_;
  double high_;
};

std::string Label(double x, double y, std::string_view anchor, std::string_view text) {
  return absl::StrFormat("<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x, y, anchor,
                         Escaped(text));
}

std::string Line(double x1, double y1, double x2, double y2) {
  return absl::StrFormat(R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>)", x1, y1, x2, y2);
}

// Cut between characters, so that it fits half of the picture.
std::string Shortened(const std::string& name) {
  size_t size = 40;
  if (name.size() <= size) return name;
  while (size > 0 && (name[size] & 0xC0) == 0x80) --size;
  return name.substr(0, size) + "...";
}

// Names go beside their points, on the side with more room, and move until they clear each other.
std::string PointLabels(std::span<const Plot::Point> points, const Axis& xs, const Axis& ys) {
  constexpr double kHeight = 13, kLetter = 6.5;
  struct Box {
    double left, right, y;
  };
  std::vector<Box> taken;
  std::string svg;
  for (const Plot::Point& point : points) {
    if (!point.labelled) continue;
    const std::string name = Shortened(point.name);
    const double x = xs.Place(point.x), y = ys.Place(point.y), width = kLetter * name.size();
    const bool leftward = x > (kLeft + kRight) / 2;
    const double left = leftward ? x - 9 - width : x + 9;
    Box box = {left, left + width, y + 4};
    const auto covers = [&](const Box& other) {
      return other.left < box.right && box.left < other.right &&
             std::abs(other.y - box.y) < kHeight;
    };
    const double away = box.y > (kTop + kBottom) / 2 ? -1 : 1;
    while (std::ranges::any_of(taken, covers)) box.y += away;
    taken.push_back(box);
    const double edge = leftward ? box.right : box.left;
    absl::StrAppend(&svg, "<g class=\"name\">", Line(x, y, edge, box.y - 4),
                    Label(edge, box.y, leftward ? "end" : "start", name), "</g>\n");
  }
  return svg;
}

}  // namespace

bool IsPageName(std::string_view path) {
  return absl::EndsWithIgnoreCase(path, ".html") || absl::EndsWithIgnoreCase(path, ".htm");
}

Page::Page(std::string_view title)
    : html_(absl::StrCat(kHead, "<title>", Escaped(title), "</title>\n<h1>", Escaped(title),
                         "</h1>\n")) {}

void Page::AddHeading(std::string_view text) {
  absl::StrAppend(&html_, "<h2>", Escaped(text), "</h2>\n");
}

void Page::AddParagraph(std::string_view text) {
  absl::StrAppend(&html_, "<p>", Escaped(text), "</p>\n");
}

void Page::AddTable(std::span<const std::vector<std::string>> rows) {
  html_ += "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    const std::string_view tag = &row == rows.data() ? "th>" : "td>";
    html_ += "<tr>";
    for (const std::string& cell : row) absl::StrAppend(&html_, "<", tag, Escaped(cell), "</", tag);
    html_ += "</tr>\n";
  }
  html_ += "</table>\n";
}

void Page::AddPlot(const Plot& plot) {
  std::vector<Plot::Point> points;
  std::vector<double> x, y;
  for (const Plot::Point& point : plot.points) {
    // The bound leaves the axes room for their margins.
    if (!(std::abs(point.x) < 1e300 && std::abs(point.y) < 1e300)) continue;
    points.push_back(point);
    x.push_back(point.x);
    y.push_back(point.y);
  }
  if (points.empty()) return;
  const Axis xs(x, kLeft, kRight), ys(y, kBottom, kTop);

  absl::StrAppend(&html_, R"(<svg viewBox="0 0 720 340" role="img" aria-label=")",
                  Escaped(plot.y_title), " against ", Escaped(plot.x_title), "\">\n");
  for (const double tick : xs.Ticks()) {
    const double at = xs.Place(tick);
    html_ += Line(at, kTop, at, kBottom) + Label(at, kBottom + 16, "middle", absl::StrCat(tick));
  }
  for (const double tick : ys.Ticks()) {
    const double at = ys.Place(tick);
    html_ += Line(kLeft, at, kRight, at) + Label(kLeft - 6, at + 4, "end", absl::StrCat(tick));
  }
  absl::StrAppend(&html_, Label((kLeft + kRight) / 2, kBottom + 38, "middle", plot.x_title),
                  "<g transform=\"rotate(-90)\">",
                  Label(-(kTop + kBottom) / 2, 12, "middle", plot.y_title), "</g>\n");
  for (const Plot::Point& point : points) {
    const double across = xs.Place(point.x), down = ys.Place(point.y);
    const std::string name = absl::StrCat("<title>", Escaped(point.name), "</title>");
    html_ += point.marked
                 ? absl::StrFormat(R"(<path class="marked" d="M%.1f %.1fl6 11h-12z">%s</path>)",
                                   across, down - 7, name)
                 : absl::StrFormat(R"(<circle cx="%.1f" cy="%.1f" r="4">%s</circle>)", across, down,
                                   name);
    html_ += '\n';
  }
  absl::StrAppend(&html_, PointLabels(points, xs, ys), "</svg>\n");
}

std::string Page::Html() const { return html_ + "</html>\n"; }

}  // namespace aggrex
