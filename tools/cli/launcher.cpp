#include "tools/cli/launcher.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "runtime/core/text.h"
#include "serializer/files.h"

namespace twinrun::cli {
namespace {

namespace fs = std::filesystem;

/// The file that `execvp` would run, if it can be read; or else an empty path.
fs::path readable_program(const std::string& name) {
  const char* path = std::getenv("PATH");
  const bool searches = name.find('/') == std::string::npos && path != nullptr;
  for (const fs::path folder : searches ? split(path, ':') : std::vector<std::string>{""}) {
    std::error_code ignored;
    if (const fs::path file = folder / name; fs::is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0)
      return access(file.c_str(), R_OK) == 0 ? file : fs::path();
  }
  return {};
}

}  // namespace

std::optional<std::vector<std::string>> without_isolating_option(const std::vector<std::string>& command) {
  constexpr std::string_view kStart = "#!", kOption = " -E";
  const fs::path script = readable_program(command.front());
  if (script.empty()) return std::nullopt;
  const FileBytes head = read_head(script);
  const std::string_view line = head.text().substr(0, head.text().find('\n'));
  if (!line.starts_with(kStart) || !line.ends_with(kOption)) return std::nullopt;
  const fs::path python = line.substr(kStart.size(), line.size() - kStart.size() - kOption.size());
  if (!python.filename().string().starts_with("python")) return std::nullopt;
  std::vector<std::string> direct{python, script};
  direct.insert(direct.end(), command.begin() + 1, command.end());
  return direct;
}

}  // namespace twinrun::cli
