#include "backends/cpu/low_precision/excess_weights.h"

#include <algorithm>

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

}  // namespace

double saturating_share(std::span<const int8_t> packed) {
  const int64_t bytes = simd::lanes() * 4, vectors = std::ssize(packed) / bytes;
  int64_t count = 0;
  for (int64_t i = 0; i < vectors; ++i) count += can_saturate(&packed[i * bytes], bytes) ? 1 : 0;
  return static_cast<double>(count) / static_cast<double>(vectors);
}

void take_excess(int8_t* packed, const Panel& panel, int64_t k, std::span<ExcessWeights> excess) {
  const int64_t lanes = simd::lanes(), bytes = lanes * 4;
  for (int64_t row = 0; row < k; ++row) {
    for (int64_t vector = 0; vector < panel.stride / lanes; ++vector, packed += bytes) {
      if (!can_saturate(packed, bytes)) continue;
      ExcessWeights& own = excess[vector];
      own.rows.push_back(static_cast<int32_t>(row));
      own.words.resize(own.words.size() + lanes);
      auto* taken = reinterpret_cast<int8_t*>(&own.words[own.words.size() - lanes]);
      for (int64_t i = 0; i < bytes; i += 2) {
        taken[i] = static_cast<int8_t>(excess_of(packed + i));
        packed[i] = static_cast<int8_t>(packed[i] - taken[i]);
      }
    }
  }
}

}  // namespace twinrun::cpu
