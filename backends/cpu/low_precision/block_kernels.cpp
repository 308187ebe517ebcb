// Matmuls with int4 or int8 weights, which stay that small in memory. The arithmetic is as exact as float32.
#include <algorithm>

#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/gemm/epilogue_plan.h"
#include "backends/cpu/gemm/micro_kernels/int4.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/packed_blocks.h"
#include "backends/cpu/operators/low_precision.h"

namespace twinrun::cpu {
namespace {

/// Up to this many rows read the fields themselves. For more, each K block is expanded once.
constexpr int64_t kMostGemvRows = 3;

/// Expands a K block of a panel to float32.
class ExpandingSource final : public PanelSource {
 public:
  ExpandingSource(std::shared_ptr<const PackedBlocks> weights, bool is_reproducible) : weights_(std::move(weights)) {
    // The expansion fits L1. Panels are wider on AVX-512, so equal bits there need a size between the two.
    constexpr int64_t kExpandedFloats = 6 << 10, kMiddleWidth = 32;
    const int64_t width = is_reproducible ? kMiddleWidth : float32_micro_kernel().panel_width,
                  size = weights_->format.block_size;
    k_block = std::max<int64_t>(1, std::min(kMostBufferedK, kExpandedFloats / width) / size) * size;
  }

  void provide(const Place& here, const Place& /*next*/, Word* buffer, GemmBlock& block) const override {
    const auto& [panel, first_k] = here;
    const BlockFormat& format = weights_->format;
    const int64_t block_words = format.block_rows() * panel.stride, count = ceil_div(block.k, format.block_size);
    const Word* first = weights_->panels().data() + panel.offset + first_k / format.block_size * block_words;
    simd::expand_blocks(format, first, panel.stride, count, reinterpret_cast<float*>(buffer));
    block.b = buffer;
    block.b_stride = panel.stride;
    block.prefetch = {first + count * block_words, k_block / format.block_size * block_words};
  }

 private:
  std::shared_ptr<const PackedBlocks> weights_;
};

/// Null if a row is too long.
const MicroKernel* gemv_kernel_for(const PackedBlocks& weights) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (kernel.b_type == DType::i4 && weights.k <= kernel.most_k &&
        (kernel.takes_zero_points || !weights.format.has_zero_points))
      return &kernel;
  }
  return nullptr;
}

Offer make_block_matmul(const KernelRequest& request) {
  Kernel kernel{.packed_inputs = {1, kBlockScales}};
  if (request.has_input(kBlockZeroPoints)) kernel.packed_inputs.push_back(kBlockZeroPoints);
  std::vector<int> addends{kFusedBias, kFusedAddend};
  std::erase_if(addends, [&](int input) { return !request.has_input(input); });
  const auto weights = std::make_shared<const PackedBlocks>(request);
  const ExpandingSource source(weights, request.is_reproducible());
  const MicroKernel *gemm = &float32_micro_kernel(),
                    *gemv = request.is_reproducible() ? nullptr : gemv_kernel_for(*weights);
  // Limbs are cut below a block's largest number.
  if (gemv != nullptr && gemv->name == "int4_limbs") kernel.error_pattern.block = weights->format.block_size;

  kernel.prepare = [=](const PrepareContext& c) -> Prepared {
    const EpiloguePlan plan(c, Layout::plain, weights->columns, -1, addends);
    const auto run = [=, rows = element_count(c.shape(0)) / weights->k](const RunContext& r) {
      // A GEMV scales whole blocks, or cuts them into limbs, and neither keeps an infinity right.
      const bool is_gemv =
          gemv != nullptr && rows <= kMostGemvRows && !simd::has_non_finite(r.in(0), rows * weights->k);
      multiply({.kernel = is_gemv ? *gemv : *gemm,
                .m = rows,
                .a = {r.in<Word>(0), weights->k},
                .panels = weights->panels(),
                .b = weights->panels().data(),
                .epilogue = plan.for_run(r),
                .k = weights->k,
                .source = is_gemv ? nullptr : &source,
                .format = &weights->format});
      plan.after_kernel(r);
    };
    return {.run = run, .shares_input = plan.overwritable_input()};
  };
  return kernel;
}

}  // namespace

void add_block_kernels(KernelTable& table) {
  table.add({"BlockMatMul"}, {"matmul.blocks", kFloat32, make_block_matmul});
}

}  // namespace twinrun::cpu
