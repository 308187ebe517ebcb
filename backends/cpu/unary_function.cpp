#include "backends/cpu/unary_function.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/fused/fused.h"
#include "runtime/core/elements.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {
namespace {

using simd::Unary;
using simd::UnaryFunction;

/// With the defaults of `alpha` and `beta`.
constexpr auto kFunctions = std::to_array<std::pair<std::string_view, UnaryFunction>>({
    {"Abs", {Unary::abs}},
    {"Ceil", {Unary::ceil}},
    {"Clip", {Unary::clip}},
    {"Cos", {Unary::cos}},
    {"Cosh", {Unary::cosh}},
    {"Elu", {Unary::elu, 1}},
    {"Erf", {Unary::erf}},
    {"Exp", {Unary::exp}},
    {"Floor", {Unary::floor}},
    {"Gelu", {Unary::gelu}},
    {"HardSigmoid", {Unary::hard_sigmoid, 0.2F, 0.5F}},
    {"HardSwish", {Unary::hard_swish}},
    {"LeakyRelu", {Unary::leaky_relu, 0.01F}},
    {"Log", {Unary::log}},
    {"Neg", {Unary::negate}},
    {"Pow", {Unary::square}},
    {"Reciprocal", {Unary::reciprocal}},
    {"Relu", {Unary::relu}},
    {"Round", {Unary::round}},
    {"Sigmoid", {Unary::sigmoid}},
    {"Sin", {Unary::sin}},
    {"Softplus", {Unary::softplus}},
    {"Sqrt", {Unary::sqrt}},
    {"Swish", {Unary::swish, 1}},
    {"Tanh", {Unary::tanh}},
});

std::optional<UnaryFunction> from_attributes(std::string_view op, const NodeView& node, const std::string& prefix) {
  const auto* found = std::ranges::find(kFunctions, op, [](const auto& entry) { return entry.first; });
  if (found == kFunctions.end()) return std::nullopt;
  UnaryFunction f = found->second;
  const bool clips = f.kind == Unary::clip;
  constexpr float kLargest = std::numeric_limits<float>::max();
  f.alpha = static_cast<float>(node.float_attr(prefix + (clips ? "min" : "alpha"), clips ? -kLargest : f.alpha));
  f.beta = static_cast<float>(node.float_attr(prefix + (clips ? "max" : "beta"), clips ? kLargest : f.beta));
  if (node.string_attr(prefix + "approximate", "none") == "tanh") f.kind = Unary::gelu_by_tanh;
  return f;
}

/// NaN unless the wire is a constant of one element.
float scalar_or_nan(const Wire* wire, float absent) {
  if (wire == nullptr) return absent;
  const Tensor* constant = wire->type.constant();
  return constant != nullptr && constant->size() == 1 ? static_cast<float>(get_double(*constant, 0)) : NAN;
}

}  // namespace

std::vector<std::string_view> unary_operators() {
  std::vector<std::string_view> names;
  names.reserve(kFunctions.size());
  for (const auto& [name, function] : kFunctions) names.push_back(name);
  return names;
}

std::optional<UnaryFunction> unary_function_of(const Node& node) {
  if (!node.is(node.op())) return std::nullopt;
  if (node.is("Pow")) {
    const float exponent = scalar_or_nan(node.input(1), NAN);
    if (node.input(1)->type.rank() > std::max(0, node.input(0)->type.rank()) || (exponent != 2 && exponent != 3))
      return std::nullopt;
    return UnaryFunction{exponent == 2 ? Unary::square : Unary::cube};
  }
  std::optional<UnaryFunction> f = from_attributes(node.op(), NodeView(node), "");
  if (node.is("Clip") && node.opset >= 11)
    f = {Unary::clip, scalar_or_nan(node.input(1), -INFINITY), scalar_or_nan(node.input(2), INFINITY)};
  return f && !std::isnan(f->alpha) && !std::isnan(f->beta) ? f : std::nullopt;
}

std::optional<UnaryFunction> fused_activation_of(const Node& fused) {
  const NodeView view(fused);
  return from_attributes(view.string_attr("activation", ""), view, std::string(kActivationPrefix));
}

std::optional<simd::Binary> binary_function_of(std::string_view op) {
  const auto* found = std::ranges::find(kBinaryFunctions, op, [](const auto& entry) { return entry.first; });
  return found != kBinaryFunctions.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Chain::Link> link_of(const Node& node) {
  Chain::Link link{std::string(node.op())};
  if (node.is(node.op()) && binary_function_of(node.op()))
    return node.inputs.size() == 2 && node.attributes.empty() ? std::optional(link) : std::nullopt;
  const std::optional<UnaryFunction> f = unary_function_of(node);
  if (!f) return std::nullopt;
  link.alpha = f->kind == Unary::square         ? 2
               : f->kind == Unary::cube         ? 3
               : f->kind == Unary::gelu_by_tanh ? 1
                                                : f->alpha;
  link.beta = f->beta;
  return link;
}

simd::Instruction instruction_of(const Chain::Link& link) {
  const auto a = static_cast<int>(link.a), b = static_cast<int>(link.b);
  if (const std::optional<simd::Binary> binary = binary_function_of(link.op)) return {true, *binary, {}, a, b};
  Unary kind = std::ranges::find(kFunctions, link.op, [](const auto& entry) { return entry.first; })->second.kind;
  if (kind == Unary::square && link.alpha == 3) kind = Unary::cube;
  if (kind == Unary::gelu && link.alpha != 0) kind = Unary::gelu_by_tanh;
  return {false, {}, {kind, static_cast<float>(link.alpha), static_cast<float>(link.beta)}, a, b};
}

void apply_in_parallel(const UnaryFunction& function, const float* x, float* y, int64_t count) {
  parallel_for(count, 2, [&](int64_t begin, int64_t end) { simd::apply(function, x + begin, y + begin, end - begin); });
}

}  // namespace twinrun::cpu
