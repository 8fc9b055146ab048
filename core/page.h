// One self-contained HTML page with tables and plots. It has no script and loads nothing.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace aggrex {

// Whether a report of this name is a page.
bool IsPageName(std::string_view path);

struct Plot {
  struct Point {
    double x = 0;
    double y = 0;
    std::string name;     // Shown when the pointer rests on it.
    bool marked = false;  // Stands out.
    bool labelled = false;
  };
  std::string x_title;
  std::string y_title;
  std::vector<Point> points;  // Those that are not finite are left out.
};

// Every argument is plain text, which the page escapes.
class Page {
 public:
  explicit Page(std::string_view title);

  void AddHeading(std::string_view text);
  void AddParagraph(std::string_view text);
  // The first row is the head.
  void AddTable(std::span<const std::vector<std::string>> rows);
  // An axis is logarithmic if its values are positive and far apart.
  void AddPlot(const Plot& plot);

  std::string Html() const;

 private:
  std::string html_;
};

}  // namespace aggrex
