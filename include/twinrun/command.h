#pragma once

#pragma GCC visibility push(default)
namespace twinrun {

/// The whole `twinrun` command, for the `main` of a program. Returns its exit status.
int run_command_line(int argc, const char* const* argv) noexcept;

}  // namespace twinrun
#pragma GCC visibility pop
