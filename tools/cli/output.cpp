#include "tools/cli/output.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runtime/core/address_space.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

const char* kind_of(const std::exception& error) {
  if (dynamic_cast<const FileError*>(&error) != nullptr) return "file";
  if (dynamic_cast<const ModelError*>(&error) != nullptr) return "model";
  return dynamic_cast<const StoppedError*>(&error) != nullptr ? "stopped" : "usage";
}

/// Libraries have their own errors for it, such as the one for a thread that cannot start.
bool lacks_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  if (failure == nullptr) return false;
  return failure->code() == std::errc::not_enough_memory ||
         (failure->code() == std::errc::resource_unavailable_try_again && address_space_limit() > 0);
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
    const bool is_out_of_memory = lacks_memory(error);
    const std::string text = is_out_of_memory ? out_of_memory_text() : error.what();
    fmt::println(stderr, "twinrun: {}", printable(text));
    if (as_json) print_json({{"error", text}, {"kind", is_out_of_memory ? "stopped" : kind_of(error)}});
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report to.
  }
}

Json to_json(const StepInfo& step) {
  return {{"nodes", step.nodes}, {"op", step.op}, {"backend", step.backend}, {"kernel", step.kernel}};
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
