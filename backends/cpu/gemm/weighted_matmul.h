// What the matmuls with one matrix of weights share: their epilogue, and leaving out unused rows.
#pragma once

#include "backends/cpu/gemm/batched_matmul.h"
#include "backends/cpu/gemm/epilogue_plan.h"
#include "backends/cpu/gemm/row_slabs.h"
#include "backends/cpu/gemm/used_rows.h"

namespace twinrun::cpu {

inline int64_t rows_of_matmul(const PrepareContext& c, int64_t k) { return element_count(c.shape(0)) / k; }

/// `gemm(r, a, m, epilogue)` multiplies some of the rows by the weights, which are `k` by `columns`.
template <class Gemm>
Prepared prepare_weighted_matmul(const PrepareContext& c, int64_t k, int64_t columns, const Gemm& gemm,
                                 size_t scratch_bytes = 0) {
  const EpiloguePlan plan(c, Layout::plain, columns, -1, MatMulSettings(c).addends);
  const auto run = [=, used = UsedRows(c, rows_of_matmul(c, k))](const RunContext& r) {
    used.multiply(r, {r.in<Word>(0), k}, plan.for_run(r),
                  [&](const GemmRows& a, int64_t m, const Epilogue& epilogue) { gemm(r, a, m, epilogue); });
    plan.after_kernel(r);
  };
  return {.run = run, .scratch_bytes = scratch_bytes, .shares_input = plan.overwritable_input()};
}

/// For constant weights of 16 bits, or of float32 that `narrows_exactly`.
Kernel make_half_matmul(const KernelRequest& request, bool is_transposed);

/// On a GEMM that goes by `RowSlabs`.
template <class SlabGemm>
Prepared prepare_slab_matmul(const PrepareContext& c, const std::shared_ptr<const SlabGemm>& gemm) {
  const RowSlabs slabs = gemm->slabs_for(rows_of_matmul(c, gemm->k()));
  const auto multiply = [=](const RunContext& r, const GemmRows& a, int64_t m, const Epilogue& epilogue) {
    gemm->multiply(a, m, slabs, epilogue, r.scratch());
  };
  return prepare_weighted_matmul(c, gemm->k(), gemm->columns(), multiply, slabs.bytes());
}

}  // namespace twinrun::cpu
