#include "backends/cpu/attention/tiled_attention.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/common/fused/fused.h"
#include "backends/cpu/attention/online_softmax_simd.h"
#include "backends/cpu/gemm/unpacked_gemm.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/machine.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

constexpr int64_t kMostKeysAtOnce = 96;

int64_t in_whole_vectors(int64_t count) { return ceil_div(count, 16) * 16; }

double norm_of(const float* x, int64_t count) {
  return std::sqrt(simd::reduce(simd::Reduction::sum_of_squares, x, count));
}

/// The keys or the values of every head, with a row for each token.
struct TokenRows {
  DType dtype;
  int64_t features, token_stride, feature_stride;
  /// Of a copy.
  int64_t stride = in_whole_vectors(features);

  const std::byte* row(const std::byte* head, int64_t token) const {
    return head + token * token_stride * static_cast<int64_t>(byte_width(dtype));
  }

  /// Each token goes to the row of its own number.
  void copy(const std::byte* head, const KeyRange& tokens, float* rows) const {
    // Keys are taken in whole groups, which may start before these.
    std::fill(rows + std::max<int64_t>(0, tokens.first - simd::kKeysInGroup) * stride, rows + tokens.first * stride,
              0.0F);
    if (dtype == DType::f32) {
      return simd::pack_panel({reinterpret_cast<const float*>(row(head, tokens.first)), token_stride, feature_stride},
                              tokens.size(), features, rows + tokens.first * stride, stride);
    }
    for (int64_t token = tokens.first; token < tokens.end; ++token)
      simd::from_16_bits(dtype, reinterpret_cast<const uint16_t*>(row(head, token)), rows + token * stride, features);
  }

  Prefetch prefetch(const std::byte* head, int64_t first, int64_t count) const {
    const int64_t in_word = dtype == DType::f32 ? 1 : 2;
    return feature_stride == 1 ? Prefetch{as_words(row(head, first)), features / in_word, count, token_stride / in_word}
                               : Prefetch{};
  }
};

/// Some queries of one head.
struct QueryBlock {
  AttentionHead head;
  int64_t top, queries;
  /// The queries, in whole vectors.
  int64_t width;
  /// From one query's row of the mask to the next.
  int64_t mask_stride;

  const float* mask(int64_t query = 0) const {
    return head.mask != nullptr ? head.mask + (top + query) * mask_stride : nullptr;
  }
};

/// A head's keys and values, in rows of whole vectors. Where they lie, its rows are far apart and crowd a few cache
/// sets. The heads of one group share the copy.
struct HeadCopy {
  float *keys, *values;
  const std::byte *key_source = nullptr, *value_source = nullptr;
  KeyRange tokens{0, 0};
  /// That of the keys, or NaN if a sum of the values may not be finite. It is found when it is first needed.
  std::optional<double> norm;
};

}  // namespace

class TiledAttention::Tiles {
 public:
  explicit Tiles(const AttentionOperands& o)
      : o_(o),
        keys_{s_.key_type, o.k.rows(), o.k.column_stride(), o.k.row_stride()},
        values_{s_.value_type, o.v.columns(), o.v.row_stride(), o.v.column_stride()},
        blocks_(kernel_, keys_.features, o.queries()),
        shares_(o.head_count() * blocks_.count(),
                (blocks_[0].columns + 4) * o.keys() * (keys_.features + values_.features) / kMultiplyAddsPerOperation) {
    for (int64_t key = 0; key < kMostKeysAtOnce; ++key) value_taps_[key] = key * values_.stride;
  }

  size_t scratch_bytes() const { return shares_.size() * share_floats() * sizeof(float); }

  void run(const RunContext& r, float* scratch) const {
    const int64_t mask_stride =
        s_.has_mask && o_.mask.rows() > 1 && !has_equal_rows(r.input(kAttentionMask)) ? o_.keys() : 0;
    const std::vector<KeyRange> unmasked = unmasked_ranges(r, mask_stride);
    const auto block_of = [&](int64_t task) {
      const Panel panel = blocks_[task % blocks_.count()];
      return QueryBlock{o_.head(r, task / blocks_.count()), panel.first_column, panel.columns, panel.stride,
                        mask_stride};
    };
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      float* work = scratch + share * share_floats();
      HeadCopy copy{work + work_floats(), work + work_floats() + o_.keys() * keys_.stride};
      // The norms read whole rows, of which a copy fills only whole vectors.
      if ((!unmasked.empty() || s_.has_ends) && (keys_.stride > keys_.features || values_.stride > values_.features))
        std::fill_n(copy.keys, o_.keys() * (keys_.stride + values_.stride), 0.0F);
      for (int64_t task = begin; task < end; ++task) {
        const QueryBlock b = block_of(task);
        if (task == begin || b.top == 0) update(copy, b.head);
        const int64_t matrix =
            unmasked.empty() ? 0 : (b.head.mask - r.in(kAttentionMask)) / (o_.mask.rows() * o_.keys());
        attend_in_tiles(
            b, block_of(std::min(task + 1, end - 1)), copy,
            unmasked.empty() ? visible_to_any(b) : unmasked[matrix * blocks_.count() + task % blocks_.count()], work);
      }
    });
  }

 private:
  int64_t work_floats() const {
    return std::max(in_whole_vectors(o_.keys()),
                    (keys_.features + values_.features + 2 + 2 * kMostKeysAtOnce) * kMostPanelWidth);
  }
  int64_t share_floats() const { return work_floats() + o_.keys() * (keys_.stride + values_.stride); }

  void update(HeadCopy& copy, const AttentionHead& head) const {
    const KeyRange tokens = o_.read_keys(head);
    const bool has_moved = tokens.first != copy.tokens.first || tokens.end != copy.tokens.end;
    if (has_moved || copy.key_source != head.k || copy.value_source != head.v) copy.norm.reset();
    if (std::exchange(copy.key_source, head.k) != head.k || has_moved) keys_.copy(head.k, tokens, copy.keys);
    if (std::exchange(copy.value_source, head.v) != head.v || has_moved) values_.copy(head.v, tokens, copy.values);
    copy.tokens = tokens;
  }

  /// Exporters often repeat a mask of keys for every query.
  bool has_equal_rows(const Tensor& mask) const {
    const int64_t keys = o_.keys(), size = o_.mask.rows() * keys;
    const std::span<const float> all = mask.values<float>();
    for (int64_t first = 0; first < mask.size(); first += size) {
      if (std::memcmp(&all[first], &all[first + keys], (size - keys) * sizeof(float)) != 0) return false;
    }
    return true;
  }

  /// For each matrix of the mask, and within that for each block of queries. Empty where none is worth finding, or
  /// where a row's largest number may be one that its query does not see.
  std::vector<KeyRange> unmasked_ranges(const RunContext& r, int64_t mask_stride) const {
    constexpr int64_t kLeastKeys = 16;
    std::vector<KeyRange> ranges;
    if (!s_.has_mask || s_.has_ends || o_.keys() < kLeastKeys) return ranges;
    for (int64_t first = 0; first < r.input(kAttentionMask).size(); first += o_.mask.rows() * o_.keys()) {
      for (int64_t index = 0; index < blocks_.count(); ++index) {
        const Panel block = blocks_[index];
        ranges.push_back(unmasked_keys(r.in(kAttentionMask) + first + block.first_column * mask_stride,
                                       mask_stride != 0 ? block.columns : 1, o_.keys()));
      }
    }
    return ranges;
  }

  KeyRange visible_to_any(const QueryBlock& b) const {
    KeyRange all = o_.visible_keys(b.head, b.top);
    for (int64_t query = 1; s_.has_ends && query < b.queries; ++query)
      all.include(o_.visible_keys(b.head, b.top + query));
    return all;
  }

  /// Whether leaving out the other keys gains time, and changes no bit: no score can make up for the mask, and no
  /// weight of 0 meets an infinite value or sum.
  bool may_skip_other_keys(const KeyRange& range, const float* queries, int64_t width, HeadCopy& copy) const {
    constexpr double kVanishing = 100, kMostValues = 1e30;
    const KeyRange& all = copy.tokens;
    if (8 * range.size() > 7 * all.size() || all.size() == 0) return false;
    if (!copy.norm) {
      const bool are_values_tame =
          norm_of(copy.values + all.first * values_.stride, all.size() * values_.stride) < kMostValues;
      copy.norm = are_values_tame ? norm_of(copy.keys + all.first * keys_.stride, all.size() * keys_.stride) : NAN;
    }
    const double most_score = norm_of(queries, keys_.features * width) * *copy.norm * std::max(1.0F, s_.softcap);
    return 2.1 * most_score + kVanishing < std::min<double>(range.gap, std::numeric_limits<float>::max());
  }

  /// Works on transposes, with a column for each query.
  void attend_in_tiles(const QueryBlock& b, const QueryBlock& next, HeadCopy& copy, KeyRange range, float* work) const {
    const int64_t width = b.width, keys = o_.keys(), y_stride = o_.y.row_stride();
    float *queries = work, *peaks = queries + keys_.features * width, *totals = peaks + width, *sums = totals + width,
          *scores = sums + values_.features * width, *y = b.head.y + b.top * y_stride;
    const simd::OnlineSoftmax softmax{width, peaks, totals, sums, values_.features};
    simd::pack_panel(queries_of(b).transposed(), keys_.features, b.queries, queries, width);
    simd::apply({simd::Unary::affine, s_.alpha}, queries, queries, keys_.features * width);
    std::fill(peaks, totals, std::numeric_limits<float>::lowest());
    std::fill(totals, scores, 0.0F);
    if (!may_skip_other_keys(range, queries, width, copy)) range = copy.tokens;
    for (int64_t end = 0, blocks = ceil_div(keys, kMostKeysAtOnce); blocks > 0; --blocks) {
      // Blocks of a fixed size give a query the same bits however many keys follow its own.
      const int64_t start = std::exchange(end, end + (s_.is_reproducible ? kMostKeysAtOnce : (keys - end) / blocks));
      if (end <= range.first || start >= range.end || range.size() <= 0) continue;
      const auto in_groups = [&](int64_t key) {
        return start + (key - start) / simd::kKeysInGroup * simd::kKeysInGroup;
      };
      const int64_t first = in_groups(std::max(start, range.first)),
                    count = std::min({end, copy.tokens.end, in_groups(range.end + simd::kKeysInGroup - 1)}) - first;
      // Meanwhile the next head's keys and values are prefetched, or else the next queries and this block's result.
      Prefetch early, late;
      if (next.head.k != b.head.k) {
        early = keys_.prefetch(next.head.k, first, count);
        late = values_.prefetch(next.head.v, first, count);
      } else if (start <= range.first) {
        early = {as_words(queries_of(next).data), keys_.features, next.queries, o_.q.row_stride()};
        late = {as_words(y), values_.features, b.queries, y_stride};
      }
      score(b, {first, first + count}, copy, queries, scores, early);
      simd::weigh_scores(softmax, scores, count, s_.has_mask && !masks_each_query(b) ? b.mask() + first : nullptr);
      GemmBlock weighing{.m = values_.features,
                         .n = width,
                         .k = count,
                         .a = {as_words(copy.values + first * values_.stride), 1, nullptr, value_taps_.data()},
                         .b = as_words(scores),
                         .b_stride = width,
                         .accumulators = as_words(sums),
                         .initial = as_words(sums),
                         .initial_stride = width,
                         .prefetch = late};
      multiply_panel(kernel_, weighing);
    }
    simd::normalize_sums(softmax);
    const bool is_finite = !simd::has_non_finite(sums, values_.features * width);
    simd::transpose(sums, width, y, y_stride, values_.features, b.queries);
    // Weights that are not yet normalized may overflow, and treat infinities and fully masked rows differently.
    for (int64_t query = 0; !is_finite && query < b.queries; ++query) {
      if (simd::has_non_finite(y + query * y_stride, values_.features)) attend_by_row(b, query, copy, work);
    }
  }

  simd::MatrixView queries_of(const QueryBlock& b) const {
    return simd::MatrixView{b.head.q, o_.q.row_stride(), o_.q.column_stride()}.from(b.top, 0);
  }

  /// Otherwise the softmax adds the mask, which saves a pass.
  bool masks_each_query(const QueryBlock& b) const { return s_.has_mask && (b.mask_stride != 0 || s_.has_ends); }

  void cap(float* scores, int64_t count) const {
    simd::apply({simd::Unary::tanh}, scores, scores, count);
    simd::apply({simd::Unary::affine, s_.softcap}, scores, scores, count);
  }

  /// `scores` has room for twice the tile.
  void score(const QueryBlock& b, const KeyRange& tile, const HeadCopy& copy, const float* queries, float* scores,
             const Prefetch& prefetch) const {
    const int64_t width = b.width, size = tile.size() * width;
    float* const spare = scores + kMostKeysAtOnce * width;
    const auto write_bias = [&](float* bias) {
      if (masks_each_query(b))
        simd::pack_panel({b.mask() + tile.first, 1, b.mask_stride}, tile.size(), b.queries, bias, width);
      return (s_.has_ends && hide_keys(b, tile, bias)) || masks_each_query(b);
    };
    const bool adds_bias = s_.softcap == 0 && write_bias(scores);
    const Epilogue masking{.addend = {adds_bias ? scores : nullptr, width}, .result = {scores, width}};
    GemmBlock scoring{.m = tile.size(),
                      .n = width,
                      .k = keys_.features,
                      .a = {as_words(copy.keys + tile.first * keys_.stride), keys_.stride},
                      .b = as_words(queries),
                      .b_stride = width,
                      .accumulators = as_words(spare),
                      .epilogue = &masking,
                      .prefetch = prefetch};
    multiply_panel(kernel_, scoring);
    if (s_.softcap == 0) return;
    cap(scores, size);
    if (write_bias(spare)) simd::combine(simd::Binary::add, scores, 1, spare, 1, scores, size);
  }

  /// False, with nothing written, if every query sees the whole tile.
  bool hide_keys(const QueryBlock& b, const KeyRange& tile, float* bias) const {
    std::array<int32_t, kMostPanelWidth> firsts, ends;
    bool hides_any = false;
    for (int64_t query = 0; query < b.width; ++query) {
      const KeyRange visible = query < b.queries ? o_.visible_keys(b.head, b.top + query) : tile;
      firsts[query] = static_cast<int32_t>(std::clamp(visible.first, tile.first, tile.end) - tile.first);
      ends[query] = static_cast<int32_t>(std::clamp(visible.end, tile.first, tile.end) - tile.first);
      hides_any = hides_any || firsts[query] > 0 || ends[query] < tile.size();
    }
    if (hides_any) simd::hide_keys(bias, tile.size(), b.width, firsts.data(), ends.data(), s_.has_mask);
    return hides_any;
  }

  void attend_by_row(const QueryBlock& b, int64_t query, const HeadCopy& copy, float* scores) const {
    const KeyRange all = copy.tokens, visible = o_.visible_keys(b.head, b.top + query);
    const auto bias = [&](int64_t key) {
      return key < visible.first || key >= visible.end ? -INFINITY : s_.has_mask ? b.mask(query)[key] : 0;
    };
    float* y = b.head.y + (b.top + query) * o_.y.row_stride();
    int64_t seen = visible.first;
    while (seen < visible.end && bias(seen) == -INFINITY) ++seen;
    if (s_.zeroes_blind_rows && seen >= visible.end) {
      std::fill_n(y, values_.features, 0.0F);
      return;
    }

    const simd::MatrixView q = queries_of(b).from(query, 0), k{copy.keys + all.first * keys_.stride, 1, keys_.stride},
                           v{copy.values + all.first * values_.stride, values_.stride, 1};
    const int64_t stride = in_whole_vectors(all.size());
    UnpackedGemm(1, all.size(), keys_.features, q, k, s_.is_reproducible)(
        q.data, k.data, {.alpha = s_.alpha, .result = {scores, stride}});
    if (s_.softcap != 0) cap(scores, all.size());
    for (int64_t key = all.first; key < all.end; ++key) scores[key - all.first] += bias(key);
    simd::softmax(scores, scores, all.size(), 1, stride);
    // If one weight of a row is NaN, all are.
    if (s_.zeroes_nan && std::isnan(*scores)) std::fill_n(scores, all.size(), 0.0F);
    UnpackedGemm(1, values_.features, all.size(), {nullptr, stride, 1}, v, s_.is_reproducible)(
        scores, v.data, {.result = {y, o_.y.row_stride()}});
  }

  const MicroKernel& kernel_ = float32_micro_kernel();
  AttentionOperands o_;
  const AttentionSettings& s_ = o_.settings;
  TokenRows keys_, values_;
  PanelLayout blocks_;
  Shares shares_;
  std::array<int64_t, kMostKeysAtOnce> value_taps_;
};

TiledAttention::TiledAttention(const AttentionOperands& operands) : tiles_(std::make_shared<const Tiles>(operands)) {}

size_t TiledAttention::scratch_bytes() const { return tiles_->scratch_bytes(); }

void TiledAttention::run(const RunContext& r, float* scratch) const { tiles_->run(r, scratch); }

}  // namespace twinrun::cpu
