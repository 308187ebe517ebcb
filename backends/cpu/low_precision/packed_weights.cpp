#include "backends/cpu/low_precision/packed_weights.h"
#include "backends/cpu/machine.h"
#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

#include <algorithm>

namespace twinrun::cpu {

namespace {

/// Calls `visit(column, from, to)` for each weight of a panel, with its positions as stored and as packed.
template <class Visit>
void for_each_weight(const WeightLayout& layout, int64_t index, const Panel& panel, const Visit& visit) {
  // Neighbouring channels go together, so that the lines of both orders stay in the cache.
  constexpr int64_t kChannelsAtOnce = 32;
  const int64_t channels = layout.group_channels, taps = layout.taps, per_word = layout.per_word, shift = per_word / 2;
  const int64_t column_stride = layout.is_matrix ? 1 : channels * taps,
                channel_stride = layout.is_matrix ? layout.columns : taps;
  const int64_t first_channel = layout.groups > 1 ? layout.first_words[index] * per_word : 0;
  const int64_t row_size = panel.stride * per_word, tap_size = layout.panel_words * row_size;
  for (int64_t front = 0; front < channels; front += kChannelsAtOnce) {
    for (int64_t lane = 0, back = std::min(channels, front + kChannelsAtOnce); lane < panel.columns; ++lane) {
      const int64_t column = panel.first_column + lane;
      const int64_t first = column / (layout.columns / layout.groups) * channels - first_channel;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t channel = front; channel < back; ++channel) {
          const int64_t at = first + channel;
          visit(column, column * column_stride + channel * channel_stride + tap,
                tap * tap_size + (at >> shift) * row_size + lane * per_word + (at & (per_word - 1)));
        }
      }
    }
  }
}

}  // namespace

WeightLayout::WeightLayout(DType dtype, const Shape& weights, int64_t groups)
    : kernel(dtype == DType::bf16 ? find_micro_kernel(DType::bf16, DType::bf16)
                                  : find_micro_kernel(DType::u8, DType::i8)),
      is_matrix(weights.size() == 2),
      per_word(dtype == DType::bf16 ? 2 : 4),
      columns(weights[is_matrix ? 1 : 0]),
      groups(groups),
      group_channels(weights[is_matrix ? 0 : 1]),
      taps(element_count(weights, 2, weights.size())),
      pixel_words(ceil_div(groups * group_channels, per_word)),
      panel_words(groups == 1 ? pixel_words : 0),
      panels(kernel->lanes, groups == 1 ? kernel->panel_width : kernel->lanes, 0, columns) {
  for (int64_t index = 0, filters = columns / groups; groups > 1 && index < panels.count(); ++index) {
    const int64_t left = panels[index].first_column, right = left + panels[index].columns;
    first_words.push_back(left / filters * group_channels / per_word);
    panel_words =
        std::max(panel_words, ceil_div(ceil_div(right, filters) * group_channels, per_word) - first_words.back());
  }
  for (int64_t& first : first_words) first = std::min(first, pixel_words - panel_words);
  panels.rows = taps * panel_words;
}

LowPrecisionWeights::LowPrecisionWeights(const WeightLayout& layout, const Tensor& weights, const Tensor* zero_points)
    : kernel_(layout.kernel), packed_(layout.panels) {
  const bool holds_bytes = weights.dtype() != DType::bf16;
  const uint8_t flip = weights.dtype() == DType::u8 ? 128 : 0;
  if (holds_bytes) totals_.resize(layout.columns);
  packed_.fill(packed_.data(), [&](int64_t index, Word* packed) {
    const Panel panel = packed_[index];
    std::fill_n(packed, packed_.rows * panel.stride, Word{});
    if (!holds_bytes) {
      return for_each_weight(
          layout, index, panel,
          [stored = static_cast<const uint16_t*>(weights.data()), packed](int64_t, int64_t from, int64_t to) {
            reinterpret_cast<uint16_t*>(packed)[to] = stored[from];
          });
    }
    for_each_weight(layout, index, panel,
                    [=, stored = static_cast<const uint8_t*>(weights.data()), totals = totals_.data()](
                        int64_t column, int64_t from, int64_t to) {
                      totals[column] += reinterpret_cast<int8_t*>(packed)[to] =
                          static_cast<int8_t>(stored[from] ^ flip);
                    });
  });
  if (!holds_bytes) return;

  const int64_t lanes = kernel_->lanes;
  zero_points_.resize(packed_.padded_columns());
  for (int64_t column = 0; column < layout.columns; ++column) {
    zero_points_[column] =
        static_cast<int32_t>(zero_points != nullptr ? get_int(*zero_points, column % zero_points->size()) : 0) - flip;
    totals_[column] -= static_cast<uint32_t>(zero_points_[column] * layout.group_channels * layout.taps);
  }
  if (std::ranges::all_of(zero_points_, [](int32_t zero) { return zero == 0; })) zero_points_.clear();
  for (int64_t index = 0; !zero_points_.empty() && index < (layout.groups > 1 ? packed_.count() : 1); ++index) {
    ones_.resize(ones_.size() + packed_.rows * lanes);
    const Panel panel = packed_[index];
    for_each_weight(layout, index, {panel.first_column, std::min(panel.columns, lanes), lanes},
                    [ones = reinterpret_cast<uint8_t*>(&ones_[index * packed_.rows * lanes])](
                        int64_t, int64_t, int64_t to) { ones[to] = 1; });
  }
}

void LowPrecisionWeights::avoid_saturation(const WeightLayout& layout) {
  // For each vector, the saturating kernel takes three instructions, the paired one five with one multiplication, and
  // the widening one six.
  constexpr double kShareToPair = 0.3, kMostShare = 0.5;
  if (kernel_ != &micro_kernel_named("int8_widening")) return;
  auto* bytes = reinterpret_cast<int8_t*>(packed_.data());
  const double share = saturating_share({bytes, packed_.words() * sizeof(Word)});
  const MicroKernel& paired = micro_kernel_named("int8_paired");
  if (layout.groups == 1 && packed_.rows <= paired.most_k && (share > kShareToPair || has_one_integer_multiplier())) {
    kernel_ = &paired;
    return sum_pair_products();
  }
  if (share > kMostShare) return;
  // Short sums save a third, and each vector that they leave to the excess costs twice. One panel stands for all.
  constexpr double kMostLongSums = 0.1;
  const Panel sample = packed_[packed_.count() / 2];
  const bool has_short_sums =
      long_sum_share(bytes + sample.offset * sizeof(Word), sample, packed_.rows) <= kMostLongSums;
  kernel_ = has_short_sums ? &micro_kernel_named("int8_short_sums") : excess_kernel_;
  excess_.resize(packed_.padded_columns() / kernel_->lanes);
  for (int64_t index = 0; index < packed_.count(); ++index) {
    const Panel panel = packed_[index];
    take_excess(bytes + panel.offset * sizeof(Word), panel, packed_.rows, has_short_sums,
                std::span(excess_).subspan(panel.first_column / kernel_->lanes));
  }
  if (std::ranges::all_of(excess_, [](const ExcessWeights& each) { return each.rows.empty(); })) excess_.clear();
}

void LowPrecisionWeights::sum_pair_products() {
  pair_products_.resize(packed_.padded_columns());
  for (int64_t index = 0; index < packed_.count(); ++index) {
    const Panel panel = packed_[index];
    const auto* word = reinterpret_cast<const int8_t*>(data() + panel.offset);
    for (int64_t row = 0; row < packed_.rows; ++row) {
      for (int64_t lane = 0; lane < panel.stride; ++lane, word += 4)
        pair_products_[panel.first_column + lane] += word[0] * word[1] + word[2] * word[3];
    }
  }
}

const Word* LowPrecisionWeights::ones(const WeightLayout& layout, int64_t panel) const {
  return ones_.data() + (layout.groups > 1 ? packed_[panel].offset : 0);
}

}  // namespace twinrun::cpu
