// The standard's Attention. The other attention operators are written in terms of it.
#pragma once

#include <cmath>
#include <optional>

#include "runtime/graph/expansion.h"

namespace twinrun::attention {

enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };
enum Output : uint8_t { kResult, kPresentKey, kPresentValue, kScores };
/// The values of qk_matmul_output_mode: how far the scores have come when they are given out.
enum Stage : uint8_t { kScaled, kCapped, kMasked, kNormalized };

inline double scale_of(const NodeView& node, int64_t head_size) {
  return node.has_attr("scale") ? node.float_attr("scale") : 1 / std::sqrt(static_cast<double>(head_size));
}

/// From opset 24, a mask with too few columns hides the remaining keys. Before that it had to broadcast.
inline bool pads_mask(const NodeView& node) { return node.opset() >= 24; }

/// How many positions before and after its own a query sees. Causality is a window that ends at the query.
struct Window {
  std::optional<int64_t> before, after;
};
Window window_of(const NodeView& node);

/// What an expansion starts from. Queries, keys and values have rank 4, and the last two have their past in front.
struct Operands {
  Wire *q, *k, *v;
  /// The query heads for each key head.
  int64_t group;
  double scale;
};
/// Whether the types, the numbers of heads and the head size are known, as `operands_of` requires.
bool has_known_heads(const Expansion& e);
Operands operands_of(Expansion& e);
/// What the mask adds to the scores, in the type of `like`; or null.
Wire* mask_bias(Expansion& e, const Operands& x, Wire* like);
/// Each query's position among the keys, as [1 or batch, queries].
Wire* query_positions(Expansion& e, const Operands& x);

/// Two matmuls around a Softmax. Declines unless the numbers of heads and the head size are known.
std::vector<Wire*> expand_to_matmuls(Expansion& e);

}  // namespace twinrun::attention
