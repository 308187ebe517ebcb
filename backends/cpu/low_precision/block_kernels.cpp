// Matmuls with int4 or int8 weights, which stay that small in memory.
#include <algorithm>

#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/gemm/micro_kernels/int4.h"
#include "backends/cpu/gemm/micro_kernels/int4_bytes.h"
#include "backends/cpu/gemm/weighted_matmul.h"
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
    const int64_t first = first_k / format.block_size, count = ceil_div(block.k, format.block_size);
    simd::expand_blocks(format, weights_->block(panel, first), panel.stride, count, reinterpret_cast<float*>(buffer));
    block.b = buffer;
    block.b_stride = panel.stride;
    block.prefetch = {weights_->block(panel, first + count),
                      k_block / format.block_size * format.bytes() * panel.stride / 4};
  }

 private:
  std::shared_ptr<const PackedBlocks> weights_;
};

/// Null if a row is too long.
const MicroKernel* gemv_kernel_for(const PackedBlocks& weights) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (kernel.a_type == DType::f32 && kernel.b_type == DType::i4 && weights.k <= kernel.most_k &&
        (kernel.takes_zero_points || !weights.format.has_zero_points()))
      return &kernel;
  }
  return nullptr;
}

/// The arithmetic is as exact as float32.
class FloatRows {
 public:
  FloatRows(const std::shared_ptr<const PackedBlocks>& weights, bool is_reproducible)
      : weights_(weights),
        source_(weights, is_reproducible),
        gemv_(is_reproducible ? nullptr : gemv_kernel_for(*weights)) {}

  /// Limbs are cut below a block's largest number.
  ErrorPattern error_pattern() const {
    return {.block = gemv_ != nullptr && gemv_->name == "int4_limbs" ? weights_->format.block_size : 0};
  }

  void multiply(const float* x, int64_t rows, const Epilogue& epilogue) const {
    // A GEMV scales whole blocks, or cuts them into limbs, and neither keeps an infinity right.
    const bool is_gemv = gemv_ != nullptr && rows <= kMostGemvRows && !simd::has_non_finite(x, rows * weights_->k);
    cpu::multiply({.kernel = is_gemv ? *gemv_ : float32_micro_kernel(),
                   .m = rows,
                   .a = {as_words(x), weights_->k},
                   .panels = weights_->panels(),
                   .b = weights_->panels().data(),
                   .epilogue = epilogue,
                   .k = weights_->k,
                   .source = is_gemv ? nullptr : &source_,
                   .format = &weights_->format});
  }

 private:
  std::shared_ptr<const PackedBlocks> weights_;
  ExpandingSource source_;
  const MicroKernel* gemv_;
};

/// Rounds the rows to int8, block by block. Those that are not finite go to FloatRows.
class ByteRows {
 public:
  ByteRows(const std::shared_ptr<const PackedBlocks>& weights, const MicroKernel& kernel, bool is_reproducible)
      : weights_(weights),
        kernel_(&kernel),
        floats_(weights, is_reproducible),
        row_blocks_(weights->blocks * weights->format.block_size / kByteBlock) {}

  size_t scratch_bytes(int64_t rows) const { return rows * (row_blocks_ * sizeof(simd::ByteBlock) + sizeof(bool)); }

  void multiply(const GemmRows& a, int64_t rows, const Epilogue& epilogue, simd::ByteBlock* scratch) const {
    const int64_t k = weights_->k;
    const auto x = [&](int64_t row) { return reinterpret_cast<const float*>(a.row(row)); };
    bool* const is_finite = reinterpret_cast<bool*>(scratch + rows * row_blocks_);
    parallel_for(rows, 2 * k, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        is_finite[row] =
            simd::round_to_byte_blocks(weights_->format, x(row), k, scratch + row * row_blocks_, row_blocks_);
    });
    for (int64_t top = 0, bottom = 0; top < rows; top = bottom) {
      bottom = std::find(is_finite + top, is_finite + rows, !is_finite[top]) - is_finite;
      if (!is_finite[top]) {
        // Rows are skipped only if those that are used are finite, so these lie side by side.
        floats_.multiply(x(top), bottom - top, epilogue.from(top, 0));
        continue;
      }
      cpu::multiply(
          {.kernel = *kernel_,
           .m = bottom - top,
           .a = {as_words(scratch + top * row_blocks_), row_blocks_ * int64_t{sizeof(simd::ByteBlock) / sizeof(Word)}},
           .panels = weights_->panels(),
           .b = weights_->panels().data(),
           .epilogue = epilogue.from(top, 0),
           .format = &weights_->format,
           .prefetches_panels = false});
    }
  }

 private:
  std::shared_ptr<const PackedBlocks> weights_;
  const MicroKernel* kernel_;
  FloatRows floats_;
  int64_t row_blocks_;
};

std::shared_ptr<const PackedBlocks> weights_of(const KernelRequest& request) {
  return PackedBlocks::shared_by(request, {.fields = request.constant(1),
                                           .scales = request.constant(kBlockScales),
                                           .zero_points = request.constant(kBlockZeroPoints),
                                           .k = request.int_attr("K"),
                                           .columns = request.int_attr("N"),
                                           .block_size = request.int_attr("block_size"),
                                           .bits = static_cast<int>(request.int_attr("bits"))});
}

std::vector<int> stored_inputs(const KernelRequest& request) {
  std::vector<int> inputs{1, kBlockScales};
  if (request.has_input(kBlockZeroPoints)) inputs.push_back(kBlockZeroPoints);
  return inputs;
}

Offer make_byte_block_matmul(const KernelRequest& request) {
  constexpr int64_t kLevelOfBytes = 4;
  if (request.int_attr("accuracy_level", 0) != kLevelOfBytes) return refuse("needs an accuracy_level of 4");
  if (request.int_attr("block_size") % kByteBlock != 0) return refuse("needs blocks of a multiple of {}", kByteBlock);
  const bool has_nibbles = request.int_attr("bits") == 4;
  const auto kernel = std::ranges::find(micro_kernels(), has_nibbles ? "int4_bytes" : "int8_bytes", &MicroKernel::name);
  if (kernel == micro_kernels().end()) return refuse("needs VNNI for weights of 8 bits");
  if (request.is_reproducible() && !has_nibbles) return not_reproducible();
  const std::shared_ptr<const PackedBlocks> weights = weights_of(request);
  if (weights->format.zero_type == DType::f32) return refuse("needs zero points that are whole numbers");
  const auto bytes = std::make_shared<const ByteRows>(weights, *kernel, request.is_reproducible());
  const auto gemm = [bytes](const RunContext& r, const GemmRows& a, int64_t m, const Epilogue& epilogue) {
    bytes->multiply(a, m, epilogue, r.scratch<simd::ByteBlock>());
  };
  const auto prepare = [=](const PrepareContext& c) {
    return prepare_weighted_matmul(c, weights->k, weights->columns, gemm,
                                   bytes->scratch_bytes(rows_of_matmul(c, weights->k)));
  };
  return Kernel{.prepare = prepare,
                .packed_inputs = stored_inputs(request),
                .skips_rows = has_unused_rows(request),
                .error_pattern = {.block = kByteBlock, .has_byte_blocks = true}};
}

/// It skips no rows, since the bits of a few differ from those of many.
Offer make_block_matmul(const KernelRequest& request) {
  const auto floats = std::make_shared<const FloatRows>(weights_of(request), request.is_reproducible());
  const auto prepare = [floats](const PrepareContext& c) -> Prepared {
    const EpiloguePlan plan(c, Layout::plain, c.int_attr("N"), -1, MatMulSettings(c).addends);
    const auto run = [=, rows = rows_of_matmul(c, c.int_attr("K"))](const RunContext& r) {
      floats->multiply(r.in(0), rows, plan.for_run(r));
      plan.after_kernel(r);
    };
    return {.run = run, .shares_input = plan.overwritable_input()};
  };
  return Kernel{.prepare = prepare, .packed_inputs = stored_inputs(request), .error_pattern = floats->error_pattern()};
}

}  // namespace

void add_block_kernels(KernelTable& table) {
  table.add({"BlockMatMul"}, {"matmul.blocks_int8", kFloat32, make_byte_block_matmul});
  table.add({"BlockMatMul"}, {"matmul.blocks", kFloat32, make_block_matmul});
}

}  // namespace twinrun::cpu
