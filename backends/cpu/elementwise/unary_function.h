// Which vector function an elementwise operator stands for.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/common/fused/chain.h"
#include "backends/cpu/elementwise/elementwise_simd.h"
#include "runtime/graph/node.h"

namespace twinrun::cpu {

std::vector<std::string_view> unary_operators();

/// Nothing for another operator, and for a Clip or Pow whose other inputs are not suitable constants.
std::optional<simd::UnaryFunction> unary_function_of(const Node& node);
/// The activation of a fused node, if it has one.
std::optional<simd::UnaryFunction> fused_activation_of(const Node& fused);

/// The operators of two operands that a chain can hold.
inline constexpr auto kBinaryFunctions =
    std::to_array<std::pair<std::string_view, simd::Binary>>({{"Add", simd::Binary::add},
                                                              {"Sub", simd::Binary::subtract},
                                                              {"Mul", simd::Binary::multiply},
                                                              {"Div", simd::Binary::divide},
                                                              {"Max", simd::Binary::max},
                                                              {"Min", simd::Binary::min}});
std::optional<simd::Binary> binary_function_of(std::string_view op);

/// Whether a chain can hold this operator.
bool has_vector_function(std::string_view op);
simd::Instruction instruction_of(const Chain::Link& link);

/// In parallel, where that pays.
void apply_in_parallel(const simd::UnaryFunction& function, const float* x, float* y, int64_t count);

}  // namespace twinrun::cpu
