// Runs another program with this one's standard streams and environment.
#pragma once

#include <string>
#include <vector>

namespace twinrun::cli {

/// Waits for it, and passes on the signals that ask this process to end. Returns its status, or 128 and its signal.
/// If this process is killed, so is the program.
int run_child(const std::vector<std::string>& command);

}  // namespace twinrun::cli
