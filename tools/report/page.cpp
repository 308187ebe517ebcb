#include "tools/report/page.h"

#include <algorithm>
#include <cmath>

#include "runtime/core/text.h"
#include "tools/report/wording.h"

namespace twinrun {
namespace {

constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --line: #8884; --series0: #2672c9; --series1: #d98a00; --wrong: #d62f2f; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.4em; overflow-wrap: anywhere; }
h2 { font-size: 1.1em; margin-top: 2em; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; padding: .8em 1em; border-left: 4px solid #2a9d4a; background: #2a9d4a18; }
pre.wrong { border-color: var(--wrong); }
pre.wrong, tr.wrong { background: #d62f2f22; }
table { border-collapse: collapse; width: 100%; font-size: .87em; }
th, td { text-align: left; padding: .25em .6em; border-bottom: 1px solid var(--line); vertical-align: top; }
td.long { overflow-wrap: anywhere; }
td[data-key], th.number { text-align: right; font-variant-numeric: tabular-nums; }
th { position: sticky; top: 0; background: Canvas; }
th button { all: unset; cursor: pointer; }
th button:focus-visible { outline: auto; }
th[aria-sort=ascending] button::after { content: " \25B2"; }
th[aria-sort=descending] button::after { content: " \25BC"; }
svg { width: 100%; font-size: 11px; fill: currentColor; }
svg line { stroke: var(--line); }
.series0 { fill: var(--series0); }
.series1 { fill: var(--series1); }
svg .wrong { fill: var(--wrong); }
)css";

constexpr std::string_view kScript = R"js(
for (const heading of document.querySelectorAll("th")) heading.onclick = () => {
  const sign = heading.ariaSort === "descending" ? 1 : -1, body = heading.closest("table").tBodies[0];
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const cell = row => row.cells[heading.cellIndex];
  const order = (a, b) => heading.className ? a.dataset.key - b.dataset.key : a.textContent.localeCompare(b.textContent);
  for (const row of [...body.rows].sort((a, b) => sign * order(cell(a), cell(b)))) body.append(row);
};
)js";

constexpr double kLeft = 60, kRight = 990, kTop = 24, kBottom = 220;
constexpr double kLeastExponent = -10, kMostExponent = 0;
/// Longer texts may break anywhere, and shorter ones only between words.
constexpr size_t kLongText = 28;

std::string wrong_class(bool is_wrong) { return is_wrong ? " class=\"wrong\"" : ""; }
std::string place(double coordinate) { return to_text(std::round(10 * coordinate) / 10); }
double x_of(double position, size_t count) { return kLeft + (kRight - kLeft) * position / static_cast<double>(count); }
/// `height` runs from 0 at the floor to 1.
double y_of(double height) { return kBottom - (kBottom - kTop) * std::clamp(height, 0.0, 1.0); }

std::string grid_line(double height, const std::string& label) {
  const std::string y = place(y_of(height));
  return message(R"(<line x1="{}" x2="{}" y1="{}" y2="{}"/><text x="{}" y="{}" dy="4" text-anchor="end">{}</text>)",
                 kLeft, kRight, y, y, kLeft - 6, y, label);
}

std::string plot(const std::string& name, const std::string& content, size_t count) {
  std::string ticks;
  for (size_t step = 0; step < count; step += 1 + count / 12) {
    ticks += message(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)",
                     place(x_of(static_cast<double>(step) + 0.5, count)), kBottom + 18, step + 1);
  }
  return message(R"(<svg viewBox="0 0 1000 244" role="img" aria-label="{}">{}{}<text y="{}">step</text></svg>)", name,
                 content, ticks, kBottom + 18) +
         "\n";
}

}  // namespace

void Page::add_heading(const std::string& text) { body_ += message("<h2>{}</h2>\n", markup_text(text)); }

void Page::add_text(const std::string& text) { body_ += message("<p>{}</p>\n", markup_text(text)); }

void Page::add_verdict(bool ok, const std::vector<std::string>& lines) {
  body_ += message("<pre{}>", wrong_class(!ok));
  for (const std::string& line : lines) body_ += markup_text(line) + "\n";
  body_ += "</pre>\n";
}

void Page::add_table(const std::vector<std::string>& headings, const std::vector<Row>& rows) {
  body_ += "<table><thead><tr>";
  for (size_t column = 0; column < headings.size(); ++column) {
    const bool has_numbers = !rows.empty() && rows.front().cells[column].number;
    body_ += message("<th{}><button>{}</button></th>", has_numbers ? " class=\"number\"" : "",
                     markup_text(headings[column]));
  }
  body_ += "</tr></thead><tbody>\n";
  for (const Row& row : rows) {
    body_ += message("<tr{}>", wrong_class(row.is_wrong));
    for (const Cell& cell : row.cells) {
      const std::string attribute = cell.number
                                        ? message(" data-key=\"{}\"", *cell.number < 1e300 ? *cell.number : 1e300)
                                    : cell.text.size() > kLongText ? " class=\"long\""
                                                                   : "";
      body_ += message("<td{}>{}</td>", attribute, markup_text(cell.text));
    }
    body_ += "</tr>\n";
  }
  body_ += "</tbody></table>\n";
}

void Page::add_error_plot(const std::vector<std::string>& series, const std::vector<Point>& points) {
  const auto height_of = [](double exponent) { return (exponent - kLeastExponent) / (kMostExponent - kLeastExponent); };
  std::string content = grid_line(0, "0");
  for (int exponent = -8; exponent <= kMostExponent; exponent += 2)
    content += grid_line(height_of(exponent), exponent < 0 ? message("1e{}", exponent) : "1");
  for (size_t line = series.size(); line-- > 0;) {
    content += message(R"(<text class="series{}" x="{}" y="12">&#9679; {}</text>)", line,
                       kLeft + 110 * static_cast<double>(line), markup_text(series[line]));
    for (size_t i = 0; i < points.size(); ++i) {
      const std::optional<double>& value = points[i].values[line];
      if (!value) continue;
      const bool is_wrong = points[i].is_wrong && line == 0;
      content +=
          message(R"(<circle class="{}" cx="{}" cy="{}" r="{}"><title>{}: {}</title></circle>)",
                  is_wrong ? "wrong" : message("series{}", line),
                  place(x_of(static_cast<double>(i) + 0.5, points.size())), place(y_of(height_of(std::log10(*value)))),
                  is_wrong ? 6 : 2 + line, markup_text(points[i].label), scientific(*value));
    }
  }
  body_ += plot("Error along the network", content, points.size());
}

void Page::add_time_plot(const std::vector<Point>& points) {
  double most = 1e-6;
  for (const Point& point : points) most = std::max(most, *point.values[0]);
  std::string content;
  for (double height : {0.0, 0.5, 1.0}) content += grid_line(height, rounded(most * height) + " ms");
  for (size_t i = 0; i < points.size(); ++i) {
    const double ms = *points[i].values[0], top = y_of(ms / most),
                 width = std::max(0.5, 0.8 * (x_of(1, points.size()) - kLeft));
    content +=
        message(R"(<rect class="{}" x="{}" y="{}" width="{}" height="{}"><title>{}: {} ms</title></rect>)",
                points[i].is_wrong ? "wrong" : "series0", place(x_of(static_cast<double>(i) + 0.1, points.size())),
                place(top), place(width), place(kBottom - top), markup_text(points[i].label), rounded(ms));
  }
  body_ += plot("Time per step", content, points.size());
}

std::string Page::html() const {
  return message(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{}</title>
<style>{}</style>
<h1>{}</h1>
{}<script>{}</script>
</html>
)",
                 markup_text(title_), kStyle, markup_text(title_), body_, kScript);
}

}  // namespace twinrun
