// Products with weights of 4 or 8 bits, which stay that small in memory. The arithmetic is as exact as float32.
#include "backends/cpu/finishing.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/narrow/packed_blocks.h"
#include "backends/cpu/product_parts.h"
#include "backends/cpu/simd/block_digits.h"
#include "backends/cpu/simd/rows.h"
#include "ops/fused/narrow.h"
#include "runtime/core/storage.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace twinrun::cpu {

namespace {

/// Up to this many rows read the fields themselves. For more, a piece of a panel is widened once.
constexpr int64_t kFewRows = 3;
/// Such a piece fits the first-level cache.
constexpr int64_t kPieceFloats = 6 << 10;

bool works_in_digits(const PackedBlocks& weights) { return has_vnni() && !weights.has_zero_points(); }

int64_t blocks_in_piece(const simd::BlockPanel& panel) {
  return std::max<int64_t>(1, std::min(simd::kMostPanelDepth, kPieceFloats / panel.width) / panel.block_size);
}

class BlockProduct {
 public:
  BlockProduct(const PrepareContext& c, std::shared_ptr<const PackedBlocks> weights, const std::vector<int>& addends)
      : weights_(std::move(weights)),
        rows_(element_count(c.shape(0)) / weights_->depth),
        finishing_(c, Layout::plain, weights_->columns, -1, addends) {}

  size_t scratch_bytes() const { return kFewRows * row_floats() * sizeof(float); }
  int overwritable_input() const { return finishing_.overwritable_input(); }

  void run(const RunContext& r) const {
    // Zero points come off after the sums, which would turn an infinity into NaN.
    const bool by_rows = rows_ <= kFewRows && !simd::has_non_finite(r.in(0), rows_ * weights_->depth);
    for (int64_t row = 0; by_rows && row < rows_; ++row)
      stage_row(r.in(0) + row * weights_->depth, r.scratch<float>() + row * row_floats());
    const simd::Finish finish = finishing_.in_kernel(r);
    for_each_part(rows_, weights_->panels(), weights_->depth, [&](const ProductPart& part) {
      for_each_row_block(part.top, part.bottom, kBlockRows, [&](int64_t top, int64_t rows) {
        for (int64_t index = part.first_panel; index < part.last_panel; ++index) {
          const Panel& panel = weights_->panels()[index];
          float* y = r.out() + top * weights_->columns + panel.first_column;
          const simd::PanelProduct product{rows,
                                           panel.columns,
                                           0,
                                           {r.in(0) + top * weights_->depth, weights_->depth},
                                           nullptr,
                                           panel.stride,
                                           y,
                                           weights_->columns,
                                           1,
                                           0,
                                           finish.from(top, panel.first_column)};
          if (by_rows) multiply_rows((*weights_)[panel], r.scratch<float>() + top * row_floats(), product);
          if (!by_rows) multiply_widened((*weights_)[panel], product);
          if (finishing_.activation())
            simd::apply(*finishing_.activation(), y, y, panel.columns, rows, weights_->columns);
        }
      });
    });
    finishing_.after_kernel(r);
  }

 private:
  /// A staged row is in whole blocks. What goes with its digits follows.
  int64_t row_floats() const {
    return weights_->blocks * (weights_->block_size + sizeof(simd::DigitBlock) / sizeof(float));
  }

  void stage_row(const float* x, float* row) const {
    const simd::BlockPanel panel = (*weights_)[weights_->panels()[0]];
    const int64_t blocks = weights_->blocks, size = panel.block_size;
    float* end = row + blocks * size;
    std::fill(std::copy_n(x, weights_->depth, row), end, 0.0F);
    if (in_digits_) simd::split_into_digits(row, blocks, size, panel.bits, reinterpret_cast<simd::DigitBlock*>(end));
  }

  void multiply_staged_row(const simd::BlockPanel& panel, const float* row, float* sums) const {
    const int64_t blocks = weights_->blocks;
    if (!in_digits_) return simd::multiply_row(panel, blocks, row, sums);
    simd::multiply_digits(panel, blocks,
                          {row, reinterpret_cast<const simd::DigitBlock*>(row + blocks * panel.block_size)}, sums);
  }

  void multiply_rows(const simd::BlockPanel& panel, const float* x, simd::PanelProduct product) const {
    // The sums are a panel of one row; its product with 1 applies the finish.
    static constexpr float kOne = 1;
    alignas(kAlignment) std::array<float, simd::kMostPanelWidth> sums;
    for (int64_t row = 0; row < product.rows; ++row, x += row_floats()) {
      multiply_staged_row(panel, x, sums.data());
      simd::multiply_panel({1,
                            product.columns,
                            1,
                            {&kOne},
                            sums.data(),
                            panel.width,
                            product.c + row * product.c_stride,
                            0,
                            1,
                            0,
                            product.finish.from(row, 0)});
    }
  }

  void multiply_widened(const simd::BlockPanel& panel, simd::PanelProduct product) const {
    alignas(kAlignment) std::array<float, kLargestBlock * simd::kMostPanelWidth> widened;
    const simd::Finish finish = product.finish;
    product.finish = {finish.bias, finish.addend, finish.addend_stride};
    product.b = widened.data();
    for (int64_t first = 0, step = blocks_in_piece(panel); first < weights_->blocks; first += step) {
      const int64_t count = std::min(step, weights_->blocks - first);
      simd::expand_blocks(panel, first, count, widened.data());
      product.depth = std::min(count * panel.block_size, weights_->depth - first * panel.block_size);
      product.upcoming = {panel.data + (first + count) * panel.block_floats(), step * panel.block_floats()};
      if (first + count == weights_->blocks)
        std::tie(product.finish.low, product.finish.high) = std::pair(finish.low, finish.high);
      simd::multiply_panel(product);
      product.a = product.a.from(0, product.depth);
      product.beta = 1;
      product.finish = {};
    }
  }

  std::shared_ptr<const PackedBlocks> weights_;
  int64_t rows_;
  bool in_digits_ = works_in_digits(*weights_);
  Finishing finishing_;
};

Offer make_block_product(const KernelRequest& request) {
  Kernel kernel{.packed_inputs = {1, kBlockScales}};
  if (request.has_input(kBlockZeroPoints)) kernel.packed_inputs.push_back(kBlockZeroPoints);
  std::vector<int> addends{kFusedBias, kFusedAddend};
  std::erase_if(addends, [&](int input) { return !request.has_input(input); });
  const auto weights = std::make_shared<const PackedBlocks>(request);
  // Digits are cut below a block's largest number.
  if (works_in_digits(*weights)) kernel.error_pattern.block = weights->block_size;
  kernel.prepare = [addends, weights](const PrepareContext& c) -> Prepared {
    const auto product = std::make_shared<const BlockProduct>(c, weights, addends);
    return {.run = [product](const RunContext& r) { product->run(r); },
            .scratch_bytes = product->scratch_bytes(),
            .shares_input = product->overwritable_input()};
  };
  return kernel;
}

}  // namespace

void add_block_kernels(KernelTable& table) {
  table.add({"BlockMatMul"}, {"matmul.blocks", kFloat32, make_block_product});
}

}  // namespace twinrun::cpu
