// All that the command prints goes through here, where text from a model is made harmless.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tools/bench/step_info.h"
#include "tools/inputs/inputs.h"
#include "tools/report/wording.h"

namespace twinrun::cli {

using Json = nlohmann::ordered_json;

void print_line(std::string_view text = {});
void print_json(const Json& document);
/// One line on standard error.
void print_notice(std::string_view text);
/// One line on standard error, and with `as_json` a document with the key "error" too.
void print_error(const char* text, bool as_json) noexcept;

class Table {
 public:
  /// A heading that starts with '>' makes a column of numbers, aligned right.
  Table(std::initializer_list<std::string> headings) : rows_{headings} {}
  void add(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

/// JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf".
Json json_number(double number);

Json to_json(const StepInfo& step);

/// Refuses a file that is named but whose folder is missing, before time is spent on what it is to hold.
void require_folders(std::initializer_list<std::filesystem::path> files);

/// Say which inputs were made up, and how.
void print_generated(const std::vector<Port>& ports, const InputSet& inputs);
Json generated_json(const std::vector<Port>& ports, const InputSet& inputs);

}  // namespace twinrun::cli
