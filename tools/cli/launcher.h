#pragma once

#include <optional>
#include <string>
#include <vector>

namespace twinrun::cli {

/// pipx writes launchers that start with `#!…/python -E`, which hides PYTHONPATH. If the command is one of those, this
/// gives the same command without that option.
std::optional<std::vector<std::string>> without_isolating_option(const std::vector<std::string>& command);

}  // namespace twinrun::cli
