// Attention over a few queries at a time, so that the scores never leave the cache. Operands are read where they lie.
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/matrix_stack.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/strided_loop.h"
#include "ops/fused/fused.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace twinrun::cpu {
namespace {

/// The scores of a block of queries take about this many floats.
constexpr int64_t kBlockScores = 8192;

Shape batch_of(const Shape& values) { return {values.begin(), values.end() - 2}; }

simd::MatrixView view_of(const MatrixStack& stack, const float* data) {
  return {data, stack.row_stride(), stack.column_stride()};
}

struct Operands {
  explicit Operands(const PrepareContext& c)
      : q(permuted(c.shape(0), c.ints_attr("perm_q"))),
        k(permuted(c.shape(1), c.ints_attr("perm_k"))),
        v(permuted(c.shape(2), c.ints_attr("perm_v"))),
        y(permuted(c.output_shape(), inverse_of(c.ints_attr("perm_result")))),
        mask(permuted(c.has_input(kAttentionMask) ? c.shape(kAttentionMask) : Shape{}, {})) {
    for (MatrixStack* operand : {&q, &k, &v, &mask}) operand->broadcast_to_rank(y.shape.size());
  }

  MatrixStack q, k, v, y, mask;
};

class Attention {
 public:
  Attention(const PrepareContext& c, const Operands& o)
      : o_(o),
        heads_(batch_of(o.y.shape), {batch_of(o.y.strides), batch_of(o.q.strides), batch_of(o.k.strides),
                                     batch_of(o.v.strides), batch_of(o.mask.strides)}),
        keys_(o.k.rows(), o.k.columns()),
        values_(o.v.rows(), o.v.columns()),
        alpha_(static_cast<float>(c.float_attr("alpha", 1))),
        has_mask_(c.has_input(kAttentionMask)),
        zeroes_nan_(c.flag_attr("zeroes_nan")),
        packs_(o.q.rows() > 2),
        // An odd number of cache lines keeps the rows out of each other's sets.
        score_stride_((ceil_div(keys_.columns, 16) | 1) * 16),
        block_rows_(std::clamp<int64_t>(kBlockScores / score_stride_ / simd::kTileRows, 2, 8) * simd::kTileRows),
        blocks_(ceil_div(o.q.rows(), block_rows_)),
        shares_(heads_.size() * blocks_, std::min(block_rows_, o.q.rows() + 4) * (keys_.size() + values_.size()) / 8) {}

  size_t scratch_bytes() const { return shares_.size() * share_floats() * sizeof(float); }

  void run(const RunContext& r) const {
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const simd::DenormalsFlushed flushed;
      float *scores = r.scratch<float>() + share * share_floats(), *keys = scores + block_rows_ * score_stride_,
            *values = keys + (packs_ ? keys_.size() : 0);
      const float *packed_k = nullptr, *packed_v = nullptr;
      for (int64_t task = begin; task < end; ++task) {
        const WideStridedLoop::Offsets at = heads_.offsets_of(task / blocks_);
        const int64_t top = task % blocks_ * block_rows_, rows = std::min(block_rows_, o_.q.rows() - top);
        const simd::MatrixView q = view_of(o_.q, r.in(0) + at[1]).from(top, 0), k = view_of(o_.k, r.in(1) + at[2]),
                               v = view_of(o_.v, r.in(2) + at[3]);
        const int64_t mask_stride = o_.mask.rows() > 1 ? o_.mask.row_stride() : 0;
        const simd::Finish mask{.addend = has_mask_ ? r.in(kAttentionMask) + at[4] + top * mask_stride : nullptr,
                                .addend_stride = mask_stride};
        float* y = r.out() + at[0] + top * o_.y.row_stride();
        if (!packs_) {
          attend_in_place(rows, q, k, v, mask, scores, y);
          continue;
        }
        // Heads of one group share their keys and values.
        if (std::exchange(packed_k, k.data) != k.data) pack(keys_, k, keys);
        if (std::exchange(packed_v, v.data) != v.data) pack(values_, v, values);
        multiply_by(keys_, keys, rows, {q.data, q.row_stride}, scores, score_stride_, alpha_, mask);
        normalize(scores, rows);
        multiply_by(values_, values, rows, {scores, score_stride_}, y, o_.y.row_stride(), 1, {});
      }
    });
  }

 private:
  int64_t share_floats() const { return block_rows_ * score_stride_ + (packs_ ? keys_.size() + values_.size() : 0); }

  static void pack(const PanelLayout& layout, const simd::MatrixView& source, float* packed) {
    for (const Panel& panel : layout.panels)
      simd::pack_panel(source.from(0, panel.first_column), layout.depth, panel.columns, packed + panel.offset,
                       panel.stride);
  }

  static void multiply_by(const PanelLayout& layout, const float* b, int64_t rows, const simd::Rows& a, float* c,
                          int64_t c_stride, float alpha, const simd::Finish& finish) {
    for (const Panel& panel : layout.panels) {
      multiply_deep_panel({rows, panel.columns, layout.depth, a, b + panel.offset, panel.stride, c + panel.first_column,
                           c_stride, alpha, 0, finish.from(0, panel.first_column)},
                          /*fetches_ahead=*/false);
    }
  }

  void normalize(float* scores, int64_t rows) const {
    simd::softmax(scores, scores, keys_.columns, rows, score_stride_);
    // If one weight of a row is NaN, all are.
    for (float* row = scores; zeroes_nan_ && row < scores + rows * score_stride_; row += score_stride_) {
      if (std::isnan(*row)) std::fill_n(row, keys_.columns, 0.0F);
    }
  }

  /// For so few queries, as in decoding, that packing would cost more than the products.
  void attend_in_place(int64_t rows, const simd::MatrixView& q, const simd::MatrixView& k, const simd::MatrixView& v,
                       const simd::Finish& mask, float* scores, float* y) const {
    for (int64_t row = 0; has_mask_ && row < rows; ++row)
      std::copy_n(mask.from(row, 0).addend, keys_.columns, scores + row * score_stride_);
    simd::gemm({rows, keys_.columns, keys_.depth, q, k, scores, score_stride_, alpha_, has_mask_ ? 1.0F : 0.0F});
    normalize(scores, rows);
    simd::gemm({rows, values_.columns, values_.depth, {scores, score_stride_, 1}, v, y, o_.y.row_stride(), 1, 0});
  }

  Operands o_;
  WideStridedLoop heads_;
  PanelLayout keys_, values_;
  float alpha_;
  bool has_mask_, zeroes_nan_, packs_;
  int64_t score_stride_, block_rows_, blocks_;
  Shares shares_;
};

Prepared prepare_attention(const PrepareContext& c) {
  const Operands o(c);
  const bool mask_fits =
      !c.has_input(kAttentionMask) || (o.mask.columns() == o.k.columns() && o.q.rows() == o.y.rows());
  if (o.k.rows() == 0 || o.k.columns() == 0 || !mask_fits) return {};
  const auto attention = std::make_shared<const Attention>(c, o);
  return {.run = [attention](const RunContext& r) { attention->run(r); }, .scratch_bytes = attention->scratch_bytes()};
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add({"FusedAttention"}, "attention.tiled", kFloat32, prepare_attention);
}

}  // namespace twinrun::cpu
