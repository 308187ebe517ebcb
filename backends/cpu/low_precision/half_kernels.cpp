// Matmuls whose weights stay in float16 or bfloat16. The results have the bits that float32 weights would give.
#include "backends/common/fused/fused.h"
#include "backends/cpu/gemm/epilogue_plan.h"
#include "backends/cpu/gemm/used_rows.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/shared_weights.h"

namespace twinrun::cpu {
namespace {

/// Up to this many rows widen the weights in registers. For more, each K block is widened once.
constexpr int64_t kMostHalfRows = 8;

/// Gives the micro-kernel the 16 bits themselves.
class UnwidenedSource final : public PanelSource {
 public:
  explicit UnwidenedSource(const HalfPanels& panels) : panels_(&panels) { k_block = panels.k_block; }

  void provide(const Place& here, const Place& /*next*/, Word* /*buffer*/, GemmBlock& block) const override {
    block.b = as_words(panels_->at(here));
    block.b_stride = here.panel.stride;
  }

 private:
  const HalfPanels* panels_;
};

void multiply_by_halves(const HalfPanels& weights, const GemmRows& a, int64_t rows, const Epilogue& epilogue) {
  const MicroKernel* few = rows <= kMostHalfRows ? find_micro_kernel(DType::f32, weights.dtype()) : nullptr;
  const UnwidenedSource unwidened(weights);
  multiply({.kernel = few != nullptr ? *few : float32_micro_kernel(),
            .m = rows,
            .a = a,
            .panels = weights,
            .b = nullptr,
            .epilogue = epilogue,
            .source = few != nullptr ? static_cast<const PanelSource*>(&unwidened) : &weights});
}

Offer make_half_matmul(const KernelRequest& request) {
  const std::shared_ptr<const HalfPanels> weights =
      shared_half_panels(request, *request.constant(1), request.has_attr("perm_b"));
  std::vector<int> addends{kFusedBias, kFusedAddend};
  std::erase_if(addends, [&](int input) { return !request.has_input(input); });
  const auto prepare = [=](const PrepareContext& c) -> Prepared {
    const EpiloguePlan plan(c, Layout::plain, weights->columns, -1, addends);
    const int64_t rows = element_count(c.shape(0)) / weights->rows;
    const auto run = [=, used = UsedRows(c, rows)](const RunContext& r) {
      used.multiply(r, {r.in<Word>(0), weights->rows}, plan.for_run(r),
                    std::bind_front(multiply_by_halves, std::cref(*weights)));
      plan.after_kernel(r);
    };
    return {.run = run, .shares_input = plan.overwritable_input()};
  };
  return Kernel{.prepare = prepare, .packed_inputs = {1}, .skips_rows = has_unused_rows(request)};
}

}  // namespace

void add_half_kernels(KernelTable& table) { table.add({"HalfMatMul"}, {"matmul.halves", kFloat32, make_half_matmul}); }

}  // namespace twinrun::cpu
