#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cpu/gemm/micro_kernel.h"

namespace twinrun::cpu {
namespace simd {
#define TWINRUN_MICRO_KERNEL(name) std::optional<MicroKernel> offer_##name();
#include "backends/cpu/gemm/micro_kernels/table.def"
#undef TWINRUN_MICRO_KERNEL
}  // namespace simd

std::span<const MicroKernel> micro_kernels() {
  // Never destroyed, since sessions in static storage may outlive it.
  static const auto* const kernels = [] {
    auto* usable = new std::vector<MicroKernel>;
    const auto add = [&](std::string_view name, const std::optional<MicroKernel>& offered) {
      if (offered) usable->emplace_back(*offered).name = name;
    };
#define TWINRUN_MICRO_KERNEL(name) add(#name, simd::offer_##name());
#include "backends/cpu/gemm/micro_kernels/table.def"  // NOLINT(readability-duplicate-include)
#undef TWINRUN_MICRO_KERNEL
    return usable;
  }();
  return *kernels;
}

const MicroKernel* find_micro_kernel(DType a_type, DType b_type) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (kernel.a_type == a_type && kernel.b_type == b_type) return &kernel;
  }
  return nullptr;
}

const MicroKernel& micro_kernel_named(std::string_view name) {
  return *std::ranges::find(micro_kernels(), name, &MicroKernel::name);
}

const MicroKernel& float32_micro_kernel() { return *find_micro_kernel(DType::f32, DType::f32); }

}  // namespace twinrun::cpu
