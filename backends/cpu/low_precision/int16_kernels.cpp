// Matmuls and convolutions that scale their operands to int16.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/gemm/batched_matmul.h"
#include "backends/cpu/gemm/used_rows.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/int16_gemm.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

Offer make_int16_matmul(const KernelRequest& request) {
  const auto prepare =
      [gemm = std::make_shared<const Int16Gemm>(*request.constant(1))](const PrepareContext& c) -> Prepared {
    const EpiloguePlan plan(c, Layout::plain, gemm->columns(), -1, MatMulSettings(c).addends);
    const int64_t all = element_count(c.shape(0)) / gemm->k();
    const RowSlabs slabs = gemm->slabs_for(all);
    const auto run = [=, used = UsedRows(c, all)](const RunContext& r) {
      used.multiply(r, {r.in<Word>(0), gemm->k()}, plan.for_run(r),
                    [&](const GemmRows& a, int64_t m, const Epilogue& epilogue) {
                      gemm->multiply(a, m, slabs, epilogue, r.scratch());
                    });
      plan.after_kernel(r);
    };
    return {.run = run, .scratch_bytes = slabs.bytes(), .shares_input = plan.overwritable_input()};
  };
  return Kernel{.prepare = prepare, .skips_rows = has_unused_rows(request)};
}

Offer make_int16_conv(const KernelRequest& request) {
  Kernel kernel = conv_layouts();
  kernel.prepare = [gemm =
                        std::make_shared<const Int16Gemm>(*request.constant(1))](const PrepareContext& c) -> Prepared {
    const auto windows = std::make_shared<const WindowRows>(
        c.shape(0), kConvLayout, window_of(c, spatial_part(c.shape(0)), spatial_part(c.shape(1))));
    const RowSlabs slabs = gemm->slabs_for(windows->count());
    const EpiloguePlan plan = conv_epilogue(c);
    const size_t padded_bytes = aligned_size(windows->scratch_bytes());
    const auto run = [=](const RunContext& r) {
      gemm->multiply(windows->of(r.in(0), r.scratch()), windows->count(), slabs, plan.for_run(r),
                     r.scratch() + padded_bytes);
      plan.after_kernel(r);
    };
    return {.run = run, .scratch_bytes = padded_bytes + slabs.bytes(), .shares_input = plan.overwritable_input()};
  };
  return kernel;
}

}  // namespace

void add_int16_kernels(KernelTable& table) {
  table.add({"Int16MatMul"}, {"matmul.i16", kFloat32, make_int16_matmul});
  table.add({"Int16Conv"}, {"conv.i16", kFloat32, make_int16_conv});
}

}  // namespace twinrun::cpu
