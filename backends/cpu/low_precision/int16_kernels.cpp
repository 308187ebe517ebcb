// Matmuls and convolutions that scale their operands to int16.
#include "backends/cpu/conv/slab_conv.h"
#include "backends/cpu/gemm/weighted_matmul.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/int16_gemm.h"

namespace twinrun::cpu {
namespace {

Offer make_int16_matmul(const KernelRequest& request) {
  const auto gemm = std::make_shared<const Int16Gemm>(*request.constant(1));
  return Kernel{.prepare = [gemm](const PrepareContext& c) { return prepare_slab_matmul(c, gemm); },
                .skips_rows = has_unused_rows(request)};
}

Offer make_int16_conv(const KernelRequest& request) {
  return make_slab_conv(std::make_shared<const Int16Gemm>(*request.constant(1)));
}

}  // namespace

void add_int16_kernels(KernelTable& table) {
  table.add({"Int16MatMul"}, {"matmul.i16", kFloat32, make_int16_matmul});
  table.add({"Int16Conv"}, {"conv.i16", kFloat32, make_int16_conv});
}

}  // namespace twinrun::cpu
