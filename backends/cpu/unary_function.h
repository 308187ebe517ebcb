// Which vector function an operator of one input stands for.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "backends/cpu/simd/elementwise.h"
#include "runtime/graph/node.h"

namespace twinrun::cpu {

std::vector<std::string_view> unary_operators();

/// Nothing for another operator, and for a Clip or Pow whose other inputs are not suitable constants.
std::optional<simd::UnaryFunction> unary_function_of(const Node& node);
/// The activation of a fused node, if it has one.
std::optional<simd::UnaryFunction> fused_activation_of(const Node& fused);

/// In parallel, where that pays.
void apply_in_parallel(const simd::UnaryFunction& function, const float* x, float* y, int64_t count);

}  // namespace twinrun::cpu
