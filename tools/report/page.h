// One HTML page that needs nothing else. Every text that is given stays text.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace twinrun {

class Page {
 public:
  struct Cell {
    Cell(std::string content) : text(std::move(content)) {}
    Cell(std::string content, double key) : text(std::move(content)), number(key) {}

    std::string text;
    /// What it sorts by.
    std::optional<double> number;
  };

  struct Row {
    std::vector<Cell> cells;
    bool is_wrong = false;
  };

  /// One position along a plot, with a value or none for each series.
  struct Point {
    std::string label;
    std::vector<std::optional<double>> values;
    bool is_wrong = false;
  };

  explicit Page(std::string title) : title_(std::move(title)) {}

  void add_heading(const std::string& text);
  void add_text(const std::string& text);
  void add_verdict(bool ok, const std::vector<std::string>& lines);
  /// A click on a heading sorts it.
  void add_table(const std::vector<std::string>& headings, const std::vector<Row>& rows);
  /// Dots on a logarithmic scale, with zeros on its floor and what is too large on its ceiling.
  void add_error_plot(const std::vector<std::string>& series, const std::vector<Point>& points);
  /// Bars of each point's first value, in milliseconds.
  void add_time_plot(const std::vector<Point>& points);

  std::string html() const;

 private:
  std::string title_, body_;
};

}  // namespace twinrun
