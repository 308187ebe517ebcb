// Matmuls whose weights stay in float16 or bfloat16. The arithmetic is that of float32 weights.
#include "backends/cpu/gemm/paired_gemm.h"
#include "backends/cpu/gemm/weighted_matmul.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/convert_simd.h"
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

Prepared prepare_half_matmul(const PrepareContext& c, const std::shared_ptr<const HalfPanels>& weights) {
  return prepare_weighted_matmul(c, weights->rows, weights->columns,
                                 [weights](const RunContext&, const GemmRows& a, int64_t m, const Epilogue& epilogue) {
                                   multiply_by_halves(*weights, a, m, epilogue);
                                 });
}

/// Null if the weights do not suit it.
std::shared_ptr<const PairedGemm> paired_gemm_of(const std::shared_ptr<const HalfPanels>& weights) {
  const auto fill = [&](int64_t index, Word* memory) {
    const Panel panel = (*weights)[index];
    simd::from_16_bits(weights->dtype(), weights->at({panel, 0}), reinterpret_cast<float*>(memory),
                       weights->rows * panel.stride);
  };
  return PairedGemm::of(*weights, fill, {weights->dtype(), {weights, weights->at({(*weights)[0], 0})}});
}

}  // namespace

Kernel make_half_matmul(const KernelRequest& request, bool is_transposed) {
  constexpr int64_t kLeastPairedRows = 32;
  const Tensor& stored = *request.constant(1);
  const DType dtype = stored.dtype() == DType::f32 ? DType::bf16 : stored.dtype();
  const bool may_pair =
      !holds_embeddings(*request.node().input(1)) && find_micro_kernel(DType::f32, dtype) != nullptr &&
      obstacle_to_pairing(request, kLeastPairedRows, layout_of_stored(PairedGemm::kernel(), stored, is_transposed))
          .empty();
  const auto weights =
      shared_half_panels(request, may_pair ? PairedGemm::kernel() : float32_micro_kernel(), stored, is_transposed);
  const std::shared_ptr<const PairedGemm> paired = may_pair ? paired_gemm_of(weights) : nullptr;
  const auto prepare = [=](const PrepareContext& c) {
    return paired && rows_of_matmul(c, weights->rows) >= kLeastPairedRows ? prepare_slab_matmul(c, paired)
                                                                          : prepare_half_matmul(c, weights);
  };
  return Kernel{.prepare = prepare,
                .packed_inputs = {1},
                .skips_rows = has_unused_rows(request),
                .error_pattern = paired ? PairedGemm::kErrorPattern : ErrorPattern{}};
}

void add_half_kernels(KernelTable& table) {
  table.add({"HalfMatMul"}, {"matmul.halves", kFloat32, [](const KernelRequest& request) -> Offer {
                               return make_half_matmul(request, request.has_attr("perm_b"));
                             }});
}

}  // namespace twinrun::cpu
