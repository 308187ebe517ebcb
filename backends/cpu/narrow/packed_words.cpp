#include "backends/cpu/narrow/packed_words.h"
#include "backends/cpu/machine.h"
#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

#include <algorithm>
#include <cstring>

namespace twinrun::cpu {

namespace {

/// Calls `visit(column, from, to)` for each weight of a panel, with its positions as stored and as packed.
template <class Visit>
void for_each_weight(const WordLayout& layout, int64_t index, const Panel& panel, const Visit& visit) {
  // Neighbouring channels go together, so that the lines of both orders stay in the cache.
  constexpr int64_t kChannelsAtOnce = 32;
  const int64_t channels = layout.group_channels, taps = layout.taps, per_word = layout.per_word, shift = per_word / 2;
  const int64_t column_stride = layout.is_matrix ? 1 : channels * taps,
                channel_stride = layout.is_matrix ? layout.columns : taps;
  const int64_t row_size = panel.stride * per_word, tap_size = layout.panel_words * row_size;
  for (int64_t front = 0; front < channels; front += kChannelsAtOnce) {
    for (int64_t lane = 0, back = std::min(channels, front + kChannelsAtOnce); lane < panel.columns; ++lane) {
      const int64_t column = panel.first_column + lane;
      const int64_t first = column / (layout.columns / layout.groups) * channels - layout.first_words[index] * per_word;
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

simd::Words kind_of_words(DType dtype) {
  if (dtype == DType::bf16) return has_bf16() ? simd::Words::bf16_native : simd::Words::bf16;
  return has_vnni() ? simd::Words::bytes_on_vnni : simd::Words::bytes;
}

size_t packed_bytes(const WordLayout& layout) {
  return (layout.panels.back().offset + layout.depth() * layout.panels.back().stride) * sizeof(float);
}

}  // namespace

WordLayout::WordLayout(DType dtype, const Shape& weights, int64_t groups)
    : kind(kind_of_words(dtype)),
      is_matrix(weights.size() == 2),
      per_word(dtype == DType::bf16 ? 2 : 4),
      columns(weights[is_matrix ? 1 : 0]),
      groups(groups),
      group_channels(weights[is_matrix ? 0 : 1]),
      taps(element_count(weights, 2, weights.size())),
      pixel_words(ceil_div(groups * group_channels, per_word)),
      panel_words(pixel_words) {
  if (groups == 1) {
    panels = PanelLayout(depth(), columns).panels;
    first_words.resize(panels.size());
    return;
  }
  panel_words = 0;
  for (int64_t left = 0, lanes = simd::lanes(), filters = columns / groups; left < columns; left += lanes) {
    const int64_t right = std::min(columns, left + lanes);
    panels.push_back({left, right - left, lanes});
    first_words.push_back(left / filters * group_channels / per_word);
    panel_words =
        std::max(panel_words, ceil_div(ceil_div(right, filters) * group_channels, per_word) - first_words.back());
  }
  for (Panel& panel : panels) panel.offset = panel.first_column * depth();
  for (int64_t& first : first_words) first = std::min(first, pixel_words - panel_words);
}

PackedWords::PackedWords(const WordLayout& layout, const Tensor& weights, const Tensor* zero_points)
    : kind_(layout.kind), memory_(allocate_weights(packed_bytes(layout))) {
  const bool holds_bytes = weights.dtype() != DType::bf16;
  const uint8_t flip = weights.dtype() == DType::u8 ? 128 : 0;
  if (holds_bytes) totals_.resize(layout.columns);
  parallel_for(std::ssize(layout.panels), layout.depth() * layout.panels[0].stride, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Panel& panel = layout.panels[index];
      std::byte* packed = memory_.get() + panel.offset * sizeof(float);
      std::memset(packed, 0, layout.depth() * panel.stride * sizeof(float));
      if (!holds_bytes) {
        for_each_weight(
            layout, index, panel,
            [stored = static_cast<const uint16_t*>(weights.data()), packed](int64_t, int64_t from, int64_t to) {
              reinterpret_cast<uint16_t*>(packed)[to] = stored[from];
            });
        continue;
      }
      for_each_weight(layout, index, panel,
                      [=, stored = static_cast<const uint8_t*>(weights.data()), totals = totals_.data()](
                          int64_t column, int64_t from, int64_t to) {
                        totals[column] += reinterpret_cast<int8_t*>(packed)[to] =
                            static_cast<int8_t>(stored[from] ^ flip);
                      });
    }
  });
  if (!holds_bytes) return;

  const int64_t lanes = simd::lanes();
  zero_points_.resize(ceil_div(layout.columns, lanes) * lanes);
  for (int64_t column = 0; column < layout.columns; ++column) {
    zero_points_[column] =
        static_cast<int32_t>(zero_points != nullptr ? get_int(*zero_points, column % zero_points->size()) : 0) - flip;
    totals_[column] -= static_cast<uint32_t>(zero_points_[column] * layout.group_channels * layout.taps);
  }
  if (std::ranges::all_of(zero_points_, [](int32_t zero) { return zero == 0; })) zero_points_.clear();
  for (int64_t index = 0; !zero_points_.empty() && index < (layout.groups > 1 ? std::ssize(layout.panels) : 1);
       ++index) {
    ones_.resize(ones_.size() + layout.depth() * lanes);
    const Panel& panel = layout.panels[index];
    for_each_weight(layout, index, {panel.first_column, std::min(panel.columns, lanes), lanes},
                    [ones = reinterpret_cast<uint8_t*>(&ones_[index * layout.depth() * lanes])](
                        int64_t, int64_t, int64_t to) { ones[to] = 1; });
  }
}

void PackedWords::avoid_saturation(const WordLayout& layout) {
  // For each vector, safe bytes take three instructions, paired ones five with one multiplication, and widened ones
  // six.
  constexpr double kShareToPair = 0.3, kMostShare = 0.5;
  if (kind_ != simd::Words::bytes) return;
  auto* packed = reinterpret_cast<int8_t*>(memory_.get());
  const double share = saturating_share({packed, packed_bytes(layout)});
  if (layout.groups == 1 && layout.depth() <= kMostPairedDepth &&
      (share > kShareToPair || has_one_integer_multiplier()))
    return sum_pair_products(layout);
  if (share > kMostShare) return;
  kind_ = simd::Words::safe_bytes;
  if (share == 0) return;
  excess_.resize(ceil_div(layout.columns, simd::lanes()));
  for (const Panel& panel : layout.panels) {
    take_excess(packed + panel.offset * sizeof(float), panel, layout.depth(),
                std::span(excess_).subspan(panel.first_column / simd::lanes()));
  }
}

void PackedWords::sum_pair_products(const WordLayout& layout) {
  pair_products_.resize(ceil_div(layout.columns, simd::lanes()) * simd::lanes());
  for (const Panel& panel : layout.panels) {
    const auto* word = reinterpret_cast<const int8_t*>(data() + panel.offset);
    for (int64_t row = 0; row < layout.depth(); ++row) {
      for (int64_t lane = 0; lane < panel.stride; ++lane, word += 4)
        pair_products_[panel.first_column + lane] += word[0] * word[1] + word[2] * word[3];
    }
  }
}

const float* PackedWords::ones(const WordLayout& layout, int64_t panel) const {
  return ones_.data() + (layout.groups > 1 ? layout.panels[panel].offset : 0);
}

}  // namespace twinrun::cpu
