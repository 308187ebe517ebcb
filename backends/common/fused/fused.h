// The operators that rewrites make, in Twinrun's own domain.
//
// FusedConv(x, w, bias?, addend?) is activation(Conv(x, w, bias) + addend), with Conv's attributes.
// FusedMatMul(a, b, bias?, addend?) is activation(T(alpha × MatMul(T(a), T(b))) + bias + addend), where each T is a
// Transpose by perm_result, perm_a or perm_b if that is given.
//
// A fifth input of FusedMatMul, if given, is b as its backend packs it, which a kernel may read in place of b.
//
// A FusedMatMul with `used_positions` has a result of [batch, positions, ...], of which the model's outputs depend only
// on the rows below. A kernel may leave zeros in place of the other sums.
// - `used_positions` holds pairs of a start and an end, as Slice takes them.
// - With a sixth input, an attention's mask: the keys for which some query's mask is within `mask_gap` of its largest.
// - With a seventh, weights of [batch, positions]: those whose weight is not 0.
//
// FusedAttention(q, k, v, mask?, ends?, firsts?) is FusedMatMul(Softmax(FusedMatMul(q, k) + mask), v). The first matmul
// has `alpha`, `perm_q` and `perm_k`, and the second `perm_v` and `perm_result`. Weights below the normal range become
// 0, and with `zeroes_nan` so do NaNs. k and v may be in 16 bits. With `softcap`, the first matmul's result is softcap
// × tanh of it. The rest is for operands of [batch, heads, ...], whose first two axes `perm_k` and `perm_v` leave
// alone.
// - Each head of k and v serves `group` neighbouring heads of q.
// - `ends` and `firsts` add minus infinity where their KeyMask is false: see ops/attention/cache.h.
// - With `skips_unseen_keys`, k and v go through SeenKeys.
// - With `zeroes_blind_rows`, a query whose keys are all masked by minus infinity gets zeros.
//
// No bias or addend may widen the result. `activation` names an operator of one input, whose own attributes are given
// with "activation_" in front.
#pragma once

#include <algorithm>
#include <optional>

#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

inline constexpr std::string_view kActivationPrefix = "activation_";
inline constexpr std::string_view kActivationAttributes =
    " activation activation_alpha activation_beta activation_min activation_max activation_approximate";

inline constexpr std::string_view kUsedRowsAttributes = " used_positions mask_gap";

enum FusedInput : uint8_t {
  kFusedBias = 2,
  kFusedAddend = 3,
  kFusedPanels = 4,
  kFusedKeyMask = 5,
  kFusedRowWeights = 6
};
enum AttentionInput : uint8_t { kAttentionMask = 3, kAttentionEnds, kAttentionFirsts };

/// Where a Slice's start or end lies on an axis of this size.
inline int64_t slice_position(int64_t given, int64_t size) {
  return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
}

struct Activation {
  std::string op;
  Attributes attributes;
};
std::optional<Activation> activation_of(const NodeView& fused);

/// For the decomposition of a fused node: `y` after its activation.
Wire* add_fused_activation(Expansion& e, Wire* y);

/// Adds these and FusedElementwise. CMake writes its body.
void add_all_fused_ops(OpRegistry& ops);

}  // namespace twinrun
