#pragma once

#include <string>
#include <string_view>

#include "tools/cli/completion.h"

namespace twinrun::cli {

/// The error for an argument that `command` does not take, with the option that may have been meant. Where `command`
/// is empty, it suggests a command.
std::string unexpected_argument(const std::string& argument, const std::string& command, const Vocabulary& vocabulary);

}  // namespace twinrun::cli
