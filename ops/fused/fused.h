// The operators that rewrites make, in Twinrun's own domain.
//
// FusedConv(x, w, bias?, addend?) is activation(Conv(x, w, bias) + addend), with Conv's attributes.
// FusedMatMul(a, b, bias?, addend?) is activation(T(alpha × MatMul(T(a), T(b))) + bias + addend), where each T is a
// Transpose by perm_result, perm_a or perm_b if that is given.
//
// A fifth input of FusedMatMul, if given, is Panels(b), which a kernel may read in place of b.
//
// FusedConvPair(x, w, bias?, second_w, second_bias?) is a FusedConv, or a NarrowConv of bfloat16, and then a
// FusedConv, whose attributes have "second_" in front. The result is converted to the type `to`, if that is given.
//
// FusedAttention(q, k, v, mask?) is FusedMatMul(Softmax(FusedMatMul(q, k) + mask), v). The first product has `alpha`,
// `perm_q` and `perm_k`, and the second `perm_v` and `perm_result`. Weights below the normal range become 0, and with
// `zeroes_nan` so do NaNs.
//
// No bias or addend may widen the result. `activation` names an operator of one input, whose own attributes are given
// with "activation_" in front.
#pragma once

#include <optional>

#include "runtime/graph/expansion.h"

namespace twinrun {

inline constexpr std::string_view kActivationPrefix = "activation_";
inline constexpr std::string_view kActivationAttributes =
    " activation activation_alpha activation_beta activation_min activation_max activation_approximate";
inline constexpr std::string_view kSecondPrefix = "second_";

enum FusedInput : uint8_t { kFusedBias = 2, kFusedAddend = 3, kFusedPanels = 4 };
enum PairInput : uint8_t { kSecondFilters = 3, kSecondBias = 4 };
inline constexpr int kAttentionMask = 3;

/// A FusedConv with no inputs, which has the attributes of the second half of a FusedConvPair.
Node second_of_pair(const Node& pair);

struct Activation {
  std::string op;
  Attributes attributes;
};
std::optional<Activation> activation_of(const NodeView& fused);

/// For the decomposition of a fused node: `y` after its activation.
Wire* add_fused_activation(Expansion& e, Wire* y);

}  // namespace twinrun
