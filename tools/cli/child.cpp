#include "tools/cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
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

pid_t start(const std::vector<std::string>& command) {
  const std::vector<char*> arguments = argument_list(command);
  // It closes when the program starts, and otherwise carries the reason.
  std::array<int, 2> channel{};
  const pid_t started = pipe2(channel.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (started < 0) refuse(command[0], errno);
  int error = 0;
  if (started == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execvp(arguments[0], arguments.data());
    error = errno;
    _exit(write(channel[1], &error, sizeof(error)) > 0 ? 1 : 2);
  }
  close(channel[1]);
  const bool has_failed = read(channel[0], &error, sizeof(error)) > 0;
  close(channel[0]);
  if (has_failed) refuse(command[0], error);
  return started;
}

}  // namespace

int run_child(const std::vector<std::string>& command) {
  constexpr int kKilled = 128;
  // Were it ignored, the program's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t started = start(command);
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

}  // namespace twinrun::cli
