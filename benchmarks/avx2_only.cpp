// Preloaded into a process, this hides AVX-512, VNNI and AMX from it. ONNX Runtime has no setting for that. Linux makes
// the CPUID instruction fault, and the handler answers in its place.
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <initializer_list>

namespace {

bool allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1 : 0) == 0; }

constexpr unsigned without(unsigned features, std::initializer_list<int> bits) {
  for (int bit : bits) features &= ~(1U << bit);
  return features;
}

void answer_cpuid(int signal, siginfo_t* info, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto* code = reinterpret_cast<const void*>(registers[REG_RIP]);  // NOLINT(performance-no-int-to-ptr)
  if (info->si_code != SI_KERNEL || std::memcmp(code, "\x0F\xA2", 2) != 0) {
    std::signal(signal, SIG_DFL);
    return;
  }
  constexpr unsigned kExtendedFeatures = 7;
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]), part = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0, b = 0, c = 0, d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, part, a, b, c, d);
  allow_cpuid(false);
  if (leaf == kExtendedFeatures && part == 0) {
    b = without(b, {16, 17, 21, 26, 27, 28, 30, 31});
    c = without(c, {1, 6, 11, 12, 14});
    d = without(d, {2, 3, 8, 22, 23, 24, 25});
  } else if (leaf == kExtendedFeatures && part == 1) {
    a = b = c = d = 0;
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

[[gnu::constructor]] void hide_features() {
  struct sigaction action{};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  if (sigaction(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false)) return;
  std::fputs("--avx2 needs a processor and a kernel with cpuid_fault in /proc/cpuinfo\n", stderr);
  _exit(2);
}

}  // namespace
