#include "tools/cli/output.h"
#include "twinrun/error.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace twinrun::cli {
namespace {

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; });
}

}  // namespace

void print_line(std::string_view text) { fmt::println("{}", printable(text)); }

void print_notice(std::string_view text) {
  std::fputs(message("twinrun: {}\n", printable(std::string(text))).c_str(), stderr);
}

void print_json(const Json& document) {
  fmt::println("{}", document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void print_error(const char* text, bool as_json) noexcept {
  try {
    fmt::println(stderr, "twinrun: {}", printable(text));
    if (as_json) print_json({{"error", text}});
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report to.
  }
}

void Table::add(const std::vector<std::string>& cells) {
  std::ranges::transform(cells, std::back_inserter(rows_.emplace_back()), printable);
}

void Table::print() const {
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
  for (const auto& row : rows) {
    std::string line = join(row, "  ");
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::println("{}", line);
  }
}

Json json_number(double number) {
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "nan" : to_text(number);
}

Json to_json(const StepInfo& step) {
  return {{"nodes", step.nodes}, {"op", step.op}, {"backend", step.backend}, {"kernel", step.kernel}};
}

void require_folders(std::initializer_list<std::filesystem::path> files) {
  for (const std::filesystem::path& file : files) {
    if (file.has_parent_path() && !std::filesystem::is_directory(file.parent_path()))
      throw FileError(message("cannot write '{}': there is no such folder", file.string()));
  }
}

void print_generated(const std::vector<Port>& ports, const InputSet& inputs) {
  constexpr int kShown = 8;
  int count = 0;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs.generated[i].empty() && count++ < kShown)
      print_line(message("Generated the input '{}': {}", ports[i].name, inputs.generated[i]));
  }
  if (count > kShown) print_line(message("Generated {} more inputs; --json lists them.", count - kShown));
}

Json generated_json(const std::vector<Port>& ports, const InputSet& inputs) {
  Json list = Json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!inputs.generated[i].empty()) list.push_back({{"name", ports[i].name}, {"description", inputs.generated[i]}});
  }
  return list;
}

}  // namespace twinrun::cli
