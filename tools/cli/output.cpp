#include "tools/cli/output.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

const char* kind_of(const std::exception& error) {
  if (dynamic_cast<const FileError*>(&error) != nullptr) return "file";
  if (dynamic_cast<const ModelError*>(&error) != nullptr) return "model";
  return dynamic_cast<const StoppedError*>(&error) != nullptr ? "stopped" : "usage";
}

}  // namespace

void print_line(std::string_view text) { fmt::println("{}", printable(text)); }

void print(const Table& table) { fmt::print("{}", table.text()); }

void print_notice(std::string_view text) {
  std::fputs(message("twinrun: {}\n", printable(std::string(text))).c_str(), stderr);
}

void print_json(const Json& document) {
  fmt::println("{}", document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void print_error(const std::exception& error, bool as_json) noexcept {
  try {
    fmt::println(stderr, "twinrun: {}", printable(error.what()));
    if (as_json) print_json({{"error", error.what()}, {"kind", kind_of(error)}});
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report to.
  }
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
