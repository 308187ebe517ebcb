#include "backends/cpu/machine.h"

#include <cpuid.h>
#include <hwy/targets.h>
#include <hwy/timer.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <array>
#include <cstdlib>

#include "backends/cpu/simd/rows.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun::cpu {
namespace {

void limit_highway() {
  const char* setting = std::getenv("TWINRUN_MAX_CPU_ISA");
  const std::string limit = lowercase(setting != nullptr ? setting : "");
  if (limit.empty()) return;
  if (limit != "avx2" && limit != "sse2")
    throw UsageError(message("TWINRUN_MAX_CPU_ISA is '{}'; use AVX2 or SSE2", setting));
  // Better targets have lower bits.
  hwy::DisableTargets((limit == "avx2" ? HWY_AVX2 : HWY_SSE2) - 1);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

constexpr int64_t kAvx2Lanes = 8, kAvx512Lanes = 16;

/// Each of oneDNN's instruction sets has the bits of those that it includes.
bool has(int64_t lanes, dnnl_cpu_isa_t wanted) {
  return simd::lanes() == lanes && (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

}  // namespace

bool has_vnni() { return has(kAvx512Lanes, dnnl_cpu_isa_avx512_core_vnni) || has(kAvx2Lanes, dnnl_cpu_isa_avx2_vnni); }
bool has_bf16() { return has(kAvx512Lanes, dnnl_cpu_isa_avx512_core_bf16); }
bool has_byte_dots() { return has_vnni(); }
bool has_one_integer_multiplier() { return __builtin_cpu_is("amdfam17h") != 0; }

bool has_spare_adders() {
  // The compiler has no name for the family. Asking a virtual machine for it is slow, so that is done once.
  static const bool is_zen5 = [] {
    constexpr unsigned kFamily = 0x1A;
    unsigned signature = 0, other = 0;
    __get_cpuid(1, &signature, &other, &other, &other);
    return __builtin_cpu_is("amd") != 0 && (signature >> 8 & 0xF) + (signature >> 20 & 0xFF) == kFamily;
  }();
  return is_zen5 && simd::lanes() == kAvx512Lanes;
}

/// The two bits of MXCSR that flush results and operands. Its exception flags are left as the work has set them.
constexpr unsigned kFlushBits = 0x8040;

DenormalsFlushed::DenormalsFlushed() : previous_(__builtin_ia32_stmxcsr()) {
  __builtin_ia32_ldmxcsr(previous_ | kFlushBits);
}

DenormalsFlushed::~DenormalsFlushed() {
  __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~kFlushBits) | (previous_ & kFlushBits));
}

std::map<std::string, std::string> set_up_family() {
  limit_highway();
  std::array<char, 100> processor{};
  hwy::platform::GetCpuString(processor.data());
  const dnnl_version_t* onednn = dnnl_version();
  std::string_view onednn_isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
  if (constexpr std::string_view kPrefix = "cpu_isa_"; onednn_isa.starts_with(kPrefix))
    onednn_isa.remove_prefix(kPrefix.size());
  return {{"processor", processor.data()},
          {"onednn", message("{}.{}.{}, {}", onednn->major, onednn->minor, onednn->patch, onednn_isa)},
          {"vnni", has_vnni() ? "yes" : "no"}};
}

}  // namespace twinrun::cpu
