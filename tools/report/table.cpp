#include "tools/report/table.h"

#include <algorithm>

#include "runtime/core/text.h"

namespace twinrun {
namespace {

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; });
}

}  // namespace

void Table::add(const std::vector<std::string>& cells) {
  std::ranges::transform(cells, std::back_inserter(rows_.emplace_back()), printable);
}

std::string Table::text() const {
  std::vector<std::vector<std::string>> rows = rows_;
  const std::vector<std::string>& headings = rows_.front();
  for (size_t column = 0; column < headings.size(); ++column) {
    const bool aligns_right = headings[column].starts_with('>');
    if (aligns_right) rows.front()[column].erase(0, 1);
    size_t width = 0;
    for (const auto& row : rows) width = std::max(width, width_of(row.at(column)));
    for (auto& row : rows)
      row[column].insert(aligns_right ? 0 : row[column].size(), width - width_of(row[column]), ' ');
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line = join(row, "  ");
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + "\n";
  }
  return text;
}

}  // namespace twinrun
