// A backend may crash on a random graph. That is a finding, and must not end the search.
#pragma once

#include <optional>

#include "tools/cli/options.h"

namespace twinrun::cli {

/// Runs the graphs in a child process, and starts another after each crash. `options` are not yet completed, since a
/// device's driver does not survive a fork. Empty if the child has refused them, and said why. The session and the seed
/// of `wanted` are replaced by theirs.
std::optional<FuzzReport> fuzz_under_supervision(const Options& options, const FuzzOptions& wanted);

}  // namespace twinrun::cli
