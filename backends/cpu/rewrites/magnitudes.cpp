#include "backends/cpu/rewrites/magnitudes.h"

#include <algorithm>
#include <numeric>

#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/shape.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {
namespace {

/// A sum of many squares of this is still within float32.
constexpr double kMostMagnitude = 1e15;
/// Covers the roundings of any one operator, in any precision.
constexpr double kSlack = 1.1;

double euclidean_norm(const Tensor& constant) {
  constexpr int64_t kPiece = 1 << 16;
  const std::span<const float> all = constant.values<float>();
  std::vector<double> squares(ceil_div(constant.size(), kPiece));
  parallel_for(std::ssize(squares), kPiece, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kPiece; first < end * kPiece; first += kPiece) {
      squares[first / kPiece] =
          simd::reduce(simd::Reduction::sum_of_squares, &all[first], std::min(kPiece, constant.size() - first));
    }
  });
  // The squares of tiny elements vanish.
  return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)) + 1e-10;
}

Magnitude derived(double most, const Magnitude& a, const Magnitude& b) {
  const bool masks_differ = a.mask != nullptr && b.mask != nullptr && a.mask != b.mask;
  if (masks_differ || !a.is_bounded() || !b.is_bounded()) return {};
  return {most, a.mask != nullptr ? a.mask : b.mask};
}

Magnitude operator+(const Magnitude& a, const Magnitude& b) { return derived(a.most + b.most, a, b); }
Magnitude operator*(const Magnitude& a, const Magnitude& b) { return derived(a.most * b.most, a, b); }

/// Whether |f(x)| ≤ |x| + 1.
bool is_tame_activation(std::string_view op, const Attributes& attributes) {
  if (op == "Swish") return attributes.empty();
  return is_any_of(op, {"Gelu", "HardSwish", "Neg", "Relu", "Sigmoid", "Tanh"});
}

Magnitude last_size(const Wire* wire) {
  const bool is_known = wire->type.rank() > 0 && wire->type.dims->back().is_number();
  return is_known ? Magnitude{static_cast<double>(wire->type.dims->back().number())} : Magnitude{};
}

}  // namespace

Magnitudes::Magnitudes(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (node.output() == nullptr || !is_float32(node.output())) continue;
    Magnitude result = of_result(node);
    result.most *= kSlack;
    if (!(result.most <= kMostMagnitude)) continue;
    for (size_t i = 0; i < (node.is("Split") ? node.outputs.size() : 1); ++i) known_[node.outputs[i]] = result;
  }
}

Magnitude Magnitudes::of(const Wire* wire) {
  if (wire == nullptr) return {0};
  const auto [entry, is_new] = known_.try_emplace(wire);
  if (is_new && wire->is_constant() && is_float32(wire)) entry->second = {euclidean_norm(*wire->type.constant())};
  return entry->second;
}

Magnitude Magnitudes::of_result(const Node& node) {
  const std::string_view op = node.op();
  if (!node.is(op)) return {};
  if (node.def->is_view || is_any_of(op, {"Expand", "Gather", "Slice", "Split", "Transpose"})) return of(node.input(0));
  if (is_any_of(op, {"Add", "Concat", "Sub", "Sum"})) {
    return std::accumulate(node.inputs.begin(), node.inputs.end(), Magnitude{0},
                           [&](const Magnitude& sum, const Wire* input) { return sum + of(input); });
  }
  if (op == "Mul") return of(node.input(0)) * of(node.input(1));
  if (is_tame_activation(op, node.attributes)) return of(node.input(0)) + Magnitude{1};
  if (is_any_of(op, {"LayerNormalization", "RMSNormalization"})) return of_normalization(node);
  if (is_any_of(op, {"FusedMatMul", "Int16MatMul", "MatMul"})) return of_matmul(node);
  if (op != "FusedAttention" || has_any(node, {"softcap"}) || node.input(kAttentionEnds) != nullptr) return {};
  const Magnitude scores = of_scores(node), values = of(node.input(2));
  return derived(values.most, scores, values);
}

Magnitude Magnitudes::of_scores(const Node& attention) {
  const double alpha = std::abs(NodeView(attention).float_attr("alpha", 1));
  const Magnitude scores = of(attention.input(0)) * of(attention.input(1)) * last_size(attention.input(0)) *
                           Magnitude{std::max(alpha, 1.0), attention.input(kAttentionMask)};
  return scores.most <= kMostMagnitude * kMostMagnitude ? derived(scores.most, scores, of(attention.input(2)))
                                                        : Magnitude{};
}

/// By Cauchy and Schwarz, with the norm of all the weights for that of a column.
Magnitude Magnitudes::of_matmul(const Node& matmul) {
  const std::optional<Activation> activation = activation_of(NodeView(matmul));
  const Magnitude data = of(matmul.input(0));
  if (!data.is_bounded() || !matmul.input(1)->is_constant() || has_any(matmul, {"alpha", "perm_a"}) ||
      (activation && !is_tame_activation(activation->op, activation->attributes)))
    return {};
  return data * Magnitude{std::sqrt(last_size(matmul.input(0)).most)} * of(matmul.input(1)) +
         of(matmul.input(kFusedBias)) + of(matmul.input(kFusedAddend)) + Magnitude{1};
}

Magnitude Magnitudes::of_normalization(const Node& norm) {
  constexpr double kLeastEpsilon = 1e-30;
  const NodeView view(norm);
  const Wire* x = norm.input(0);
  const int64_t axis = view.int_attr("axis", -1);
  if ((axis != -1 && axis != x->type.rank() - 1) || !(view.float_attr("epsilon", 1e-5) >= kLeastEpsilon) ||
      view.dtype_attr("stash_type", DType::f32) != DType::f32)
    return {};
  const Magnitude length = last_size(x);
  return derived(std::sqrt(length.most), length, of(x)) * of(norm.input(1)) + of(norm.input(2));
}

}  // namespace twinrun::cpu
