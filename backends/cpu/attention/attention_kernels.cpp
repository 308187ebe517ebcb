// Attention over a block of queries and keys at a time, so that the scores never leave the cache.
#include "backends/common/fused/fused.h"
#include "backends/cpu/attention/masked_keys.h"
#include "backends/cpu/attention/online_softmax_simd.h"
#include "backends/cpu/gemm/matrix_stack.h"
#include "backends/cpu/gemm/unpacked_gemm.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_loop.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/permutation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace twinrun::cpu {
namespace {

constexpr int64_t kMostKeysAtOnce = 96;
/// For so few queries, as in decoding, copying the keys would cost more than the GEMMs.
constexpr int64_t kFewQueries = 6;

int64_t in_whole_vectors(int64_t count) { return ceil_div(count, 16) * 16; }

simd::MatrixView view_of(const MatrixStack& stack, const float* data) {
  return {data, stack.row_stride(), stack.column_stride()};
}

Prefetch rows_of(const simd::MatrixView& matrix, int64_t rows, int64_t columns) {
  return matrix.column_stride == 1 ? Prefetch{as_words(matrix.data), columns, rows, matrix.row_stride} : Prefetch{};
}

struct AttentionOperands {
  AttentionOperands(const PrepareContext& c, Layout keys, Layout values)
      : q(permuted(c.shape(0), c.ints_attr("perm_q"))),
        k(permuted(c.shape(1), c.ints_attr("perm_k"), keys)),
        v(permuted(c.shape(2), c.ints_attr("perm_v"), values)),
        y(permuted(c.output_shape(), inverse_of(c.ints_attr("perm_result")))),
        mask(permuted(c.has_input(kAttentionMask) ? c.shape(kAttentionMask) : Shape{}, {})) {
    for (MatrixStack* operand : {&q, &k, &v, &mask}) operand->broadcast_to_rank(y.shape.size());
  }

  MatrixStack q, k, v, y, mask;
};

/// Some queries of one head. `mask` is null if there is none.
struct Block {
  int64_t queries;
  /// The same, in whole vectors.
  int64_t width;
  simd::MatrixView q, k, v;
  const float* mask;
  int64_t mask_stride;
  float* y;
};

double norm_of(const float* x, int64_t count) {
  return std::sqrt(simd::reduce(simd::Reduction::sum_of_squares, x, count));
}

/// A head's keys and values, in rows of whole vectors.
struct HeadCopy {
  float *keys, *values;
  /// That of the keys, or NaN if a sum of the values may not be finite. It is found when it is first needed.
  std::optional<double> norm;
};

class Attention {
 public:
  Attention(const PrepareContext& c, const AttentionOperands& o, bool is_reproducible)
      : o_(o),
        heads_(batch_of(o.y.shape), {batch_of(o.y.strides), batch_of(o.q.strides), batch_of(o.k.strides),
                                     batch_of(o.v.strides), batch_of(o.mask.strides)}),
        keys_(o.k.columns()),
        key_size_(o.k.rows()),
        value_size_(o.v.columns()),
        key_stride_(in_whole_vectors(key_size_)),
        value_stride_(in_whole_vectors(value_size_)),
        queries_(kernel_, key_size_, o.q.rows()),
        alpha_(static_cast<float>(c.float_attr("alpha", 1))),
        has_mask_(c.has_input(kAttentionMask)),
        zeroes_nan_(c.flag_attr("zeroes_nan")),
        is_tiled_(is_reproducible || o.q.rows() > kFewQueries),
        score_rows_(rows_at_once(), keys_, key_size_, view_of(o.q, nullptr), view_of(o.k, nullptr), is_reproducible),
        weigh_rows_(rows_at_once(), value_size_, keys_, {nullptr, in_whole_vectors(keys_), 1}, view_of(o.v, nullptr),
                    is_reproducible),
        shares_(heads_.size() * queries_.count(),
                (queries_[0].columns + 4) * keys_ * (key_size_ + value_size_) / kMultiplyAddsPerOperation) {
    for (int64_t key = 0; key < kMostKeysAtOnce; ++key) value_taps_[key] = key * value_stride_;
  }

  size_t scratch_bytes() const { return shares_.size() * share_floats() * sizeof(float); }

  void run(const RunContext& r) const {
    const int64_t mask_stride = has_mask_ && o_.mask.rows() > 1 && !has_equal_rows(r.input(kAttentionMask)) ? keys_ : 0;
    const std::vector<KeyRange> ranges = key_ranges(r, mask_stride);
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      float* work = r.scratch<float>() + share * share_floats();
      HeadCopy head{work + work_floats(), work + work_floats() + (is_tiled_ ? keys_ * key_stride_ : 0)};
      // The norms read whole rows, of which a copy fills only whole vectors.
      if (!ranges.empty() && (key_stride_ > key_size_ || value_stride_ > value_size_))
        std::fill_n(head.keys, keys_ * (key_stride_ + value_stride_), 0.0F);
      const float *copied_k = nullptr, *copied_v = nullptr;
      for (int64_t task = begin; task < end; ++task) {
        const Block b = block_of(r, task, mask_stride);
        if (!is_tiled_) {
          attend_by_rows(b, 0, work);
          continue;
        }
        // Where they lie, a head's rows are far apart and crowd a few cache sets. Heads of one group share the
        // copies.
        if (copied_k != b.k.data || copied_v != b.v.data) head.norm.reset();
        if (std::exchange(copied_k, b.k.data) != b.k.data)
          simd::pack_panel(b.k.transposed(), keys_, key_size_, head.keys, key_stride_);
        if (std::exchange(copied_v, b.v.data) != b.v.data)
          simd::pack_panel(b.v, keys_, value_size_, head.values, value_stride_);
        const int64_t matrix = ranges.empty() ? 0 : (b.mask - r.in(kAttentionMask)) / (o_.mask.rows() * keys_);
        attend_in_tiles(
            b, block_of(r, std::min(task + 1, end - 1), mask_stride), head,
            ranges.empty() ? KeyRange{0, keys_} : ranges[matrix * queries_.count() + task % queries_.count()], work);
      }
    });
  }

 private:
  /// Exporters often repeat a mask of keys for every query.
  bool has_equal_rows(const Tensor& mask) const {
    const int64_t size = o_.mask.rows() * keys_;
    const std::span<const float> all = mask.values<float>();
    for (int64_t first = 0; first < mask.size(); first += size) {
      if (std::memcmp(&all[first], &all[first + keys_], (size - keys_) * sizeof(float)) != 0) return false;
    }
    return true;
  }

  /// For each matrix of the mask, and within that for each block of queries. Empty where none is worth finding.
  std::vector<KeyRange> key_ranges(const RunContext& r, int64_t mask_stride) const {
    constexpr int64_t kLeastKeys = 16;
    std::vector<KeyRange> ranges;
    if (!has_mask_ || !is_tiled_ || keys_ < kLeastKeys) return ranges;
    for (int64_t first = 0; first < r.input(kAttentionMask).size(); first += o_.mask.rows() * keys_) {
      for (int64_t index = 0; index < queries_.count(); ++index) {
        const Panel block = queries_[index];
        ranges.push_back(unmasked_keys(r.in(kAttentionMask) + first + block.first_column * mask_stride,
                                       mask_stride != 0 ? block.columns : 1, keys_));
      }
    }
    return ranges;
  }

  /// Whether leaving out the other keys gains time, and changes no bit: no score can make up for the mask, and no
  /// weight of 0 meets an infinite value or sum.
  bool may_skip_other_keys(const KeyRange& range, const float* queries, int64_t width, HeadCopy& head) const {
    constexpr double kVanishing = 100, kMostValues = 1e30;
    if (8 * (range.end - range.first) > 7 * keys_) return false;
    if (!head.norm)
      head.norm =
          norm_of(head.values, keys_ * value_stride_) < kMostValues ? norm_of(head.keys, keys_ * key_stride_) : NAN;
    const double most_score = norm_of(queries, key_size_ * width) * *head.norm;
    return 2.1 * most_score + kVanishing < std::min<double>(range.gap, std::numeric_limits<float>::max());
  }

  Block block_of(const RunContext& r, int64_t task, int64_t mask_stride) const {
    const WideStridedLoop::Offsets at = heads_.offsets_of(task / queries_.count());
    const Panel panel = queries_[task % queries_.count()];
    const int64_t top = panel.first_column;
    return {panel.columns,
            panel.stride,
            view_of(o_.q, r.in(0) + at[1]).from(top, 0),
            view_of(o_.k, r.in(1) + at[2]),
            view_of(o_.v, r.in(2) + at[3]),
            has_mask_ ? r.in(kAttentionMask) + at[4] + top * mask_stride : nullptr,
            mask_stride,
            r.out() + at[0] + top * o_.y.row_stride()};
  }

  int64_t rows_at_once() const { return is_tiled_ ? 1 : o_.q.rows(); }
  int64_t work_floats() const {
    return std::max(kFewQueries * in_whole_vectors(keys_),
                    (key_size_ + value_size_ + 2 + 2 * kMostKeysAtOnce) * kMostPanelWidth);
  }
  int64_t share_floats() const { return work_floats() + (is_tiled_ ? keys_ * (key_stride_ + value_stride_) : 0); }

  /// Works on transposes, with a column for each query.
  void attend_in_tiles(const Block& b, const Block& next, HeadCopy& head, KeyRange range, float* work) const {
    const int64_t width = b.width;
    float *queries = work, *peaks = queries + key_size_ * width, *totals = peaks + width, *sums = totals + width,
          *scores = sums + value_size_ * width, *carried = scores + kMostKeysAtOnce * width;
    const simd::OnlineSoftmax softmax{width, peaks, totals, sums, value_size_};
    simd::pack_panel(b.q.transposed(), key_size_, b.queries, queries, width);
    simd::apply({simd::Unary::affine, alpha_}, queries, queries, key_size_ * width);
    std::fill(peaks, totals, std::numeric_limits<float>::lowest());
    std::fill(totals, scores, 0.0F);
    const bool masks_each_query = has_mask_ && b.mask_stride != 0;
    if (!may_skip_other_keys(range, queries, width, head)) range = {0, keys_};
    for (int64_t end = 0, blocks = ceil_div(keys_, kMostKeysAtOnce); blocks > 0; --blocks) {
      const int64_t start = std::exchange(end, end + (keys_ - end) / blocks);
      if (end <= range.first || start >= range.end) continue;
      const auto in_groups = [&](int64_t key) {
        return start + (key - start) / simd::kKeysInGroup * simd::kKeysInGroup;
      };
      const int64_t first = in_groups(std::max(start, range.first)),
                    count = std::min(end, in_groups(range.end + simd::kKeysInGroup - 1)) - first;
      if (masks_each_query) simd::pack_panel({b.mask + first, 1, b.mask_stride}, count, b.queries, scores, width);
      // Meanwhile the next head's keys and values are prefetched, or else the next queries and this block's result.
      Prefetch early, late;
      if (next.k.data != b.k.data) {
        early = rows_of(next.k.transposed().from(first, 0), count, key_size_);
        late = rows_of(next.v.from(first, 0), count, value_size_);
      } else if (start <= range.first) {
        early = rows_of(next.q, next.queries, key_size_);
        late = {as_words(b.y), value_size_, b.queries, o_.y.row_stride()};
      }
      const Epilogue masking{.addend = {masks_each_query ? scores : nullptr, width}, .result = {scores, width}};
      GemmBlock scoring{.m = count,
                        .n = width,
                        .k = key_size_,
                        .a = {as_words(head.keys + first * key_stride_), key_stride_},
                        .b = as_words(queries),
                        .b_stride = width,
                        .accumulators = as_words(carried),
                        .epilogue = &masking,
                        .prefetch = early};
      multiply_panel(kernel_, scoring);
      simd::weigh_scores(softmax, scores, count, has_mask_ && !masks_each_query ? b.mask + first : nullptr);
      GemmBlock weighing{.m = value_size_,
                         .n = width,
                         .k = count,
                         .a = {as_words(head.values + first * value_stride_), 1, nullptr, value_taps_.data()},
                         .b = as_words(scores),
                         .b_stride = width,
                         .accumulators = as_words(sums),
                         .initial = as_words(sums),
                         .initial_stride = width,
                         .prefetch = late};
      multiply_panel(kernel_, weighing);
    }
    simd::normalize_sums(softmax);
    const bool is_finite = !simd::has_non_finite(sums, value_size_ * width);
    simd::transpose(sums, width, b.y, o_.y.row_stride(), value_size_, b.queries);
    // Weights that are not yet normalized may overflow, and treat infinities and fully masked rows differently.
    for (int64_t query = 0; !is_finite && query < b.queries; ++query) {
      if (simd::has_non_finite(b.y + query * o_.y.row_stride(), value_size_)) attend_by_rows(b, query, work);
    }
  }

  /// For `rows_at_once()` queries from `top` on.
  void attend_by_rows(const Block& b, int64_t top, float* scores) const {
    const int64_t stride = in_whole_vectors(keys_), rows = rows_at_once(), y_stride = o_.y.row_stride();
    const TypedRows<const void> mask{b.mask, b.mask_stride};
    score_rows_(b.q.from(top, 0).data, b.k.data,
                {.alpha = alpha_, .addend = mask.from(top, 0), .result = {scores, stride}});
    simd::softmax(scores, scores, keys_, rows, stride);
    // If one weight of a row is NaN, all are.
    for (float* row = scores; zeroes_nan_ && row < scores + rows * stride; row += stride) {
      if (std::isnan(*row)) std::fill_n(row, keys_, 0.0F);
    }
    weigh_rows_(scores, b.v.data, {.result = {b.y + top * y_stride, y_stride}});
  }

  const MicroKernel& kernel_ = float32_micro_kernel();
  AttentionOperands o_;
  WideStridedLoop heads_;
  int64_t keys_, key_size_, value_size_, key_stride_, value_stride_;
  PanelLayout queries_;
  float alpha_;
  bool has_mask_, zeroes_nan_, is_tiled_;
  UnpackedGemm score_rows_, weigh_rows_;
  Shares shares_;
  std::array<int64_t, kMostKeysAtOnce> value_taps_;
};

Prepared prepare_attention(const PrepareContext& c, const AttentionOperands& o, bool is_reproducible) {
  const bool mask_fits =
      !c.has_input(kAttentionMask) || (o.mask.columns() == o.k.columns() && o.q.rows() == o.y.rows());
  if (o.k.rows() == 0 || o.k.columns() == 0 || !mask_fits)
    return {.refusal = "takes no empty keys, nor a mask that is broadcast along them"};
  const auto attention = std::make_shared<const Attention>(c, o, is_reproducible);
  return {.run = [attention](const RunContext& r) { attention->run(r); }, .scratch_bytes = attention->scratch_bytes()};
}

Offer make_attention(const KernelRequest& request) {
  const Layout keys = layout_for_matrices(request, 1, request.ints_attr("perm_k")),
               values = layout_for_matrices(request, 2, request.ints_attr("perm_v"));
  return Kernel{
      .prepare = [=, is_reproducible = request.is_reproducible()](
                     const PrepareContext& c) { return prepare_attention(c, {c, keys, values}, is_reproducible); },
      .input_layouts = {Layout::plain, keys, values}};
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add({"FusedAttention"}, {"attention.tiled", kFloat32, make_attention});
}

}  // namespace twinrun::cpu
