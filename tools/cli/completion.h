#pragma once

#include <map>
#include <string>
#include <vector>

namespace twinrun::cli {

/// The options of each command.
using Vocabulary = std::map<std::string, std::vector<std::string>>;

/// Completes commands and their options, and leaves all else to the shell's completion of files.
std::string completion_script(std::string_view shell, const Vocabulary& vocabulary);

}  // namespace twinrun::cli
