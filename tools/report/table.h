#pragma once

#include <string>
#include <vector>

namespace twinrun {

/// Columns of text for a terminal. Cells are made printable.
class Table {
 public:
  /// A heading that starts with '>' makes a column of numbers, aligned right.
  Table(std::initializer_list<std::string> headings) : rows_{headings} {}
  void add(const std::vector<std::string>& cells);
  /// Every line ends in a newline.
  std::string text() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace twinrun
