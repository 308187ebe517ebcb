// The command. Where the address space is limited, it also catches the ways in which a library ends the process for
// lack of memory: OpenBLAS exits with 1, which would mean "results differ", and others abort or crash.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <new>
#include <string_view>

#include "twinrun/command.h"

namespace {

constexpr int kDiffers = 1, kFailed = 2;
/// More than any library asks for at once.
constexpr size_t kAmpleRoom = size_t{256} << 20;

bool wants_json = false;
std::atomic<bool> has_finished = false, allocation_failed = false, is_reporting = false;

bool is_limited(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool is_short_of_memory() {
  void* probe = mmap(nullptr, kAmpleRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe == MAP_FAILED || munmap(probe, kAmpleRoom) != 0 || allocation_failed;
}

/// Allocates nothing, and needs nothing of the library, which may not have started yet.
[[noreturn]] void exit_out_of_memory() {
  while (is_reporting.exchange(true)) pause();
  const auto print = [](int descriptor, std::string_view before, std::string_view after) {
    constexpr std::string_view kText = "out of memory: the address space is limited (ulimit -v or -d)";
    for (const std::string_view part : {before, kText, after}) {
      if (write(descriptor, part.data(), part.size()) < 0) return;
    }
  };
  print(STDERR_FILENO, "twinrun: ", "\n");
  if (wants_json && !has_finished) print(STDOUT_FILENO, R"({"error": ")", "\", \"kind\": \"stopped\"}\n");
  _exit(kFailed);
}

void on_crash(int number) {
  if (is_short_of_memory()) exit_out_of_memory();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void on_any_exit(int status, void* /*argument*/) {
  if (status == kDiffers && (has_finished ? allocation_failed.load() : is_short_of_memory())) exit_out_of_memory();
}

void watch_for_lack_of_memory(int argc, char** argv, char** /*environment*/) {
  if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) return;
  for (int i = 1; i < argc; ++i) wants_json |= argv[i] == std::string_view("--json");
  on_exit(on_any_exit, nullptr);
  std::set_new_handler([] {
    allocation_failed = true;
    throw std::bad_alloc();
  });
  // The main stack may be what cannot grow.
  static std::array<char, size_t{64} << 10> spare_stack;
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = on_crash;
  action.sa_flags = SA_ONSTACK;
  for (const int number : {SIGABRT, SIGSEGV, SIGBUS}) sigaction(number, &action, nullptr);
}

/// Runs before the libraries' constructors, since OpenBLAS's already allocates.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)(int, char**,
                                                                             char**) = watch_for_lack_of_memory;

}  // namespace

int main(int argc, char** argv) {
  const int status = twinrun::run_command_line(argc, argv);
  has_finished = true;
  return status;
}
