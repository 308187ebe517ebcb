// The operators that rewrites make, in Twinrun's own domain.
//
// FusedConv(x, w, bias?, addend?) is activation(Conv(x, w, bias) + addend), with Conv's attributes.
// FusedMatMul(a, b, bias?, addend?) is activation(T(alpha × MatMul(T(a), T(b))) + bias + addend), where each T is a
// Transpose by perm_result, perm_a or perm_b if that is given.
//
// No bias or addend may widen the result. `activation` names an operator of one input, whose own attributes are given
// with "activation_" in front.
#pragma once

#include <optional>

#include "runtime/graph/node.h"

namespace twinrun {

inline constexpr std::string_view kActivationPrefix = "activation_";
enum FusedInput : uint8_t { kFusedBias = 2, kFusedAddend = 3 };

struct Activation {
  std::string op;
  Attributes attributes;
};
std::optional<Activation> activation_of(const NodeView& fused);

}  // namespace twinrun
