#include "backends/cpu/elementwise/unary_function.h"

#include <algorithm>
#include <array>

#include "runtime/core/threads.h"

namespace twinrun::cpu {
namespace {

using simd::Unary;
using simd::UnaryFunction;

constexpr auto kFunctions = std::to_array<std::pair<std::string_view, Unary>>({
    {"Abs", Unary::abs},
    {"Ceil", Unary::ceil},
    {"Clip", Unary::clip},
    {"Cos", Unary::cos},
    {"Cosh", Unary::cosh},
    {"Elu", Unary::elu},
    {"Erf", Unary::erf},
    {"Exp", Unary::exp},
    {"Floor", Unary::floor},
    {"Gelu", Unary::gelu},
    {"HardSigmoid", Unary::hard_sigmoid},
    {"HardSwish", Unary::hard_swish},
    {"LeakyRelu", Unary::leaky_relu},
    {"Log", Unary::log},
    {"Neg", Unary::negate},
    {"Pow", Unary::square},
    {"Reciprocal", Unary::reciprocal},
    {"Relu", Unary::relu},
    {"Round", Unary::round},
    {"Sigmoid", Unary::sigmoid},
    {"Sin", Unary::sin},
    {"Softplus", Unary::softplus},
    {"Sqrt", Unary::sqrt},
    {"Swish", Unary::swish},
    {"Tanh", Unary::tanh},
});

std::optional<UnaryFunction> function_of(const std::optional<Chain::Link>& link) {
  if (!link) return std::nullopt;
  const auto* found = std::ranges::find(kFunctions, link->op, [](const auto& entry) { return entry.first; });
  if (found == kFunctions.end()) return std::nullopt;
  Unary kind = found->second;
  if (kind == Unary::square && link->alpha == 3) kind = Unary::cube;
  if (kind == Unary::gelu && link->alpha != 0) kind = Unary::gelu_by_tanh;
  return UnaryFunction{kind, static_cast<float>(link->alpha), static_cast<float>(link->beta)};
}

}  // namespace

std::vector<std::string_view> unary_operators() {
  std::vector<std::string_view> names;
  names.reserve(kFunctions.size());
  for (const auto& [name, function] : kFunctions) names.push_back(name);
  return names;
}

std::optional<UnaryFunction> unary_function_of(const Node& node) { return function_of(link_of(node)); }

std::optional<UnaryFunction> fused_activation_of(const Node& fused) { return function_of(activation_link_of(fused)); }

bool has_vector_function(std::string_view op) {
  return binary_function_of(op) ||
         std::ranges::count(kFunctions, op, [](const auto& entry) { return entry.first; }) > 0;
}

std::optional<simd::Binary> binary_function_of(std::string_view op) {
  const auto* found = std::ranges::find(kBinaryFunctions, op, [](const auto& entry) { return entry.first; });
  return found != kBinaryFunctions.end() ? std::optional(found->second) : std::nullopt;
}

simd::Instruction instruction_of(const Chain::Link& link) {
  const auto a = static_cast<int>(link.a), b = static_cast<int>(link.b);
  if (const std::optional<simd::Binary> binary = binary_function_of(link.op)) return {true, *binary, {}, a, b};
  return {false, {}, *function_of(link), a, b};
}

void apply_in_parallel(const UnaryFunction& function, const float* x, float* y, int64_t count) {
  parallel_for(count, 2, [&](int64_t begin, int64_t end) { simd::apply(function, x + begin, y + begin, end - begin); });
}

}  // namespace twinrun::cpu
