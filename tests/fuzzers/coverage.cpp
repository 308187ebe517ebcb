// GCC has no counters for libFuzzer, only a call in each basic block. This counts those calls where libFuzzer looks.
#include <cstdint>

namespace {

constexpr int kCounterBits = 18;
[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] uint8_t counters[1 << kCounterBits];

}  // namespace

// The linker sends the calls here, since libFuzzer's function of that name only refuses.
extern "C" void __wrap___sanitizer_cov_trace_pc() {
  const auto place = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  uint8_t& counter = counters[(place * 0x9E3779B97F4A7C15) >> (64 - kCounterBits)];
  if (counter != UINT8_MAX) ++counter;
}

// GCC also reports comparisons of floats, for which neither libFuzzer nor the sanitizers have a function.
extern "C" void __sanitizer_cov_trace_cmpf(float /*a*/, float /*b*/) {}
extern "C" void __sanitizer_cov_trace_cmpd(double /*a*/, double /*b*/) {}
