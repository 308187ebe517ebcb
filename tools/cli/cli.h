#pragma once

namespace twinrun::cli {

/// The whole `twinrun` command. Returns its exit status.
int run_command_line(int argc, const char* const* argv) noexcept;

}  // namespace twinrun::cli
