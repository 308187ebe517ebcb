#pragma once

#include "backends/cpu/gemm/batched_matmul.h"
#include "backends/cpu/gemm/epilogue_plan.h"
#include "backends/cpu/gemm/row_slabs.h"
#include "backends/cpu/gemm/used_rows.h"

namespace twinrun::cpu {

/// A matmul on a GEMM that goes by `RowSlabs`.
template <class SlabGemm>
Prepared prepare_slab_matmul(const PrepareContext& c, const std::shared_ptr<const SlabGemm>& gemm) {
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
}

}  // namespace twinrun::cpu
