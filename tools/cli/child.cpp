#include "tools/cli/child.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

std::atomic<pid_t> child = 0;

/// A terminal's Ctrl-C has reached the child too, and has no sender.
void pass_on(int number, siginfo_t* details, void* /*context*/) {
  const bool has_reached_child = details->si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
  if (child > 0 && !has_reached_child) kill(child, number);
}

std::vector<char*> argument_list(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  return arguments;
}

[[noreturn]] void refuse(const std::string& program, int error) {
  throw FileError(message("cannot run '{}': {}", program, std::strerror(error)));
}

}  // namespace

int run_child(const std::vector<std::string>& command) {
  constexpr int kKilled = 128;
  pid_t started = 0;
  const std::vector<char*> arguments = argument_list(command);
  if (const int error = posix_spawnp(&started, arguments[0], nullptr, nullptr, arguments.data(), environ); error != 0)
    refuse(command[0], error);
  child = started;
  struct sigaction action{};
  action.sa_sigaction = pass_on;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaction(number, &action, nullptr);
  int status = 0;
  if (waitpid(started, &status, 0) < 0) refuse(command[0], errno);
  child = 0;
  return WIFSIGNALED(status) ? kKilled + WTERMSIG(status) : WEXITSTATUS(status);
}

void become(const std::vector<std::string>& command) {
  const std::vector<char*> arguments = argument_list(command);
  execvp(arguments[0], arguments.data());
  refuse(command[0], errno);
}

}  // namespace twinrun::cli
