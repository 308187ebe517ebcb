#pragma once

#include <filesystem>

#include "tools/reduce/diagnosis.h"

namespace twinrun {

/// As the public `reduce`.
size_t reduce_trial(const Trial& trial, const std::filesystem::path& folder);

}  // namespace twinrun
