#pragma once

#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/gemm/row_slabs.h"

namespace twinrun::cpu {

/// A convolution on a GEMM that goes by `RowSlabs`.
template <class SlabGemm>
Kernel make_slab_conv(const std::shared_ptr<const SlabGemm>& gemm) {
  Kernel kernel = conv_layouts();
  kernel.prepare = [gemm](const PrepareContext& c) -> Prepared {
    const auto windows = std::make_shared<const WindowRows>(
        c.shape(0), kConvLayout, window_of(c, spatial_part(c.shape(0)), spatial_part(c.shape(1))));
    const EpiloguePlan plan = conv_epilogue(c);
    const RowSlabs slabs = gemm->slabs_for(windows->count());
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

}  // namespace twinrun::cpu
