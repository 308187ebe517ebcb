#include "backends/cpu/low_precision/excess_weights.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/gemm/micro_kernels/int8_short_sums.h"

namespace twinrun::cpu {
namespace {

/// 255 times this fits in 16 bits. Weights of opposite signs never reach it.
constexpr int kLargestPair = 128;

int excess_of(const int8_t* pair) {
  const int sum = pair[0] + pair[1];
  return sum - std::clamp(sum, -kLargestPair, kLargestPair);
}

bool can_saturate(const int8_t* weights, int64_t count) {
  int any = 0;
  for (int64_t i = 0; i < count; i += 2) any |= excess_of(weights + i);
  return any != 0;
}

/// Calls `visit(row, vector)` for those vectors of words without which each short sum fits, the largest first.
template <class Visit>
void for_each_too_long(const int8_t* packed, const Panel& panel, int64_t k, const Visit& visit) {
  const int64_t lanes = simd::lanes(), block = even_block(k, kMostK), row_bytes = panel.stride * 4;
  const auto size_of = [&](int64_t row, int64_t half) {
    const int8_t* pair = packed + row * row_bytes + 2 * half;
    return std::abs(pair[0]) + std::abs(pair[1]);
  };
  for (int64_t first = 0, end = 0; first < k; first = end) {
    end = std::min({first + kWordsInShortSum, (first / block + 1) * block, k});
    std::array<int16_t, 2 * kMostPanelWidth> sizes{};
    const auto add = [&](int64_t row, int64_t from, int64_t to, int sign) {
      for (int64_t half = from; half < to; ++half)
        sizes[half] = static_cast<int16_t>(sizes[half] + sign * size_of(row, half));
    };
    for (int64_t row = first; row < end; ++row) add(row, 0, 2 * panel.stride, 1);
    if (*std::ranges::max_element(sizes) <= kMostInShortSum) continue;
    for (int64_t left = 0; left < 2 * panel.stride; left += 2 * lanes) {
      std::array<bool, kWordsInShortSum> is_moved{};
      for (;;) {
        const int64_t worst = std::max_element(&sizes[left], &sizes[left] + 2 * lanes) - sizes.data();
        if (sizes[worst] <= kMostInShortSum) break;
        const int64_t row = std::ranges::max(std::views::iota(first, end), {}, [&](int64_t at) {
          return is_moved[at - first] ? -1 : size_of(at, worst);
        });
        is_moved[row - first] = true;
        add(row, left, left + 2 * lanes, -1);
        visit(row, left / 2 / lanes);
      }
    }
  }
}

int8_t* add_row(ExcessWeights& excess, int64_t row) {
  const int64_t lanes = simd::lanes();
  excess.rows.push_back(static_cast<int32_t>(row));
  excess.words.resize(excess.words.size() + lanes);
  return reinterpret_cast<int8_t*>(&excess.words[excess.words.size() - lanes]);
}

}  // namespace

double long_sum_share(const int8_t* packed, const Panel& panel, int64_t k) {
  int64_t count = 0;
  for_each_too_long(packed, panel, k, [&](int64_t, int64_t) { ++count; });
  return static_cast<double>(count * simd::lanes()) / static_cast<double>(k * panel.stride);
}

double saturating_share(std::span<const int8_t> packed) {
  const int64_t bytes = simd::lanes() * 4, vectors = std::ssize(packed) / bytes;
  int64_t count = 0;
  for (int64_t i = 0; i < vectors; ++i) count += can_saturate(&packed[i * bytes], bytes) ? 1 : 0;
  return static_cast<double>(count) / static_cast<double>(vectors);
}

void take_excess(int8_t* packed, const Panel& panel, int64_t k, bool for_short_sums, std::span<ExcessWeights> excess) {
  const int64_t lanes = simd::lanes(), bytes = lanes * 4;
  const auto weights_at = [&](int64_t row, int64_t vector) { return packed + row * panel.stride * 4 + vector * bytes; };
  for (int64_t row = 0; row < k; ++row) {
    for (int64_t vector = 0; vector < panel.stride / lanes; ++vector) {
      int8_t* const weights = weights_at(row, vector);
      if (!can_saturate(weights, bytes)) continue;
      int8_t* const taken = add_row(excess[vector], row);
      for (int64_t i = 0; i < bytes; i += 2) {
        taken[i] = static_cast<int8_t>(excess_of(weights + i));
        weights[i] = static_cast<int8_t>(weights[i] - taken[i]);
      }
    }
  }
  if (!for_short_sums) return;
  for_each_too_long(packed, panel, k, [&](int64_t row, int64_t vector) {
    std::swap_ranges(weights_at(row, vector), weights_at(row, vector + 1), add_row(excess[vector], row));
  });
}

}  // namespace twinrun::cpu
