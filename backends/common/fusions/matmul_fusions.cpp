#include <algorithm>
#include <cmath>
#include <ranges>

#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"
#include "ops/tensor/strided.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun {
namespace {

using namespace pattern;

template <class Make>
std::vector<Pattern> for_both_matmuls(const Make& make) {
  std::vector<Pattern> patterns = make("MatMul");
  std::ranges::move(make("FusedMatMul"), std::back_inserter(patterns));
  return patterns;
}

bool has_epilogue(const Node& matmul) { return matmul.inputs.size() > 2 || matmul.attribute("activation") != nullptr; }

/// Constant weights are packed by a kernel that takes no scale and no transposes.
bool has_weights(const Node& matmul, NodeTest gives_weights) {
  const Wire* weights = matmul.input(1);
  return weights->type.rank() == 2 &&
         (weights->type.constant() != nullptr ||
          (weights->producer != nullptr && gives_weights != nullptr && gives_weights(*weights->producer)));
}

Outcome lower_gemm(Patch& p) {
  if (!is_float32(p.node().output())) return decline("it is not float32");
  const double alpha = p.float_attr("alpha", 1), beta = p.float_attr("beta", 1);
  Wire* c = beta != 0 ? p.node().input(2) : nullptr;
  if (c != nullptr && beta != 1) return decline("beta is {}", beta);
  if (p.input(0)->type.rank() != 2 || p.input(1)->type.rank() != 2) return decline("its ranks are unknown");
  Attributes attributes;
  if (alpha != 1) attributes.emplace_back("alpha", alpha);
  if (p.flag_attr("transA")) attributes.emplace_back("perm_a", Shape{1, 0});
  if (p.flag_attr("transB")) attributes.emplace_back("perm_b", Shape{1, 0});
  return p.add("twinrun::FusedMatMul", {p.input(0), p.input(1), c}, std::move(attributes));
}

/// Rows that are compared with 0, 1, 2 and so on pick one row of the weights, or none.
Outcome look_up_rows(Patch& p) {
  const Node& equal = *p["hits"]->producer;
  const int counted = equal.input(0)->is_constant() ? 0 : 1;
  Wire* index = equal.input(1 - counted);
  const Tensor *numbers = equal.input(counted)->type.constant(), *weights = p.input(1)->type.constant();
  if (numbers == nullptr || weights == nullptr || weights->rank() != 2 || !is_float32(p.input(1))) return {};
  const int64_t count = weights->shape()[0];
  if (!TypeSet{DType::i32, DType::i64}.contains(index->type.dtype) ||
      index->type.rank() < std::max(numbers->rank(), 1) || !(index->type.dims->back() == 1) || numbers->rank() < 1 ||
      numbers->shape().back() != count || !std::ranges::equal(to_ints(*numbers), std::views::iota(int64_t{0}, count)))
    return decline("it does not compare one integer with the number of each row");
  if (!std::ranges::all_of(weights->values<float>(), [](float weight) { return std::isfinite(weight); }))
    return decline("a weight is not finite");
  // Both -1 and `count` name an added row of zeros.
  Tensor table(DType::f32, {count + 1, weights->shape()[1]});
  std::ranges::copy(weights->values<float>(), table.values<float>().begin());
  Wire* row = p.add("Clip", {index, p.scalar_like(index, -1), p.scalar_like(index, static_cast<double>(count))});
  return p.add("Gather", {p.constant(table), p.add("Squeeze", {row, p.ints({-1})})});
}

Outcome fuse_addend(Patch& p) {
  const Node& matmul = p.producer("y");
  if (!is_float32(p["y"])) return decline("it is not float32");
  if (matmul.attribute("activation") != nullptr || matmul.input(kFusedAddend) != nullptr)
    return decline("the matmul is full");
  if (!fits_into(p["addend"], p["y"])) return decline("'{}' may widen the matmul", p["addend"]->name);
  FusedNode fused(matmul);
  fused.inputs[matmul.input(kFusedBias) == nullptr ? kFusedBias : kFusedAddend] = p["addend"];
  return fused.add_to(p);
}

/// The operand of the match that `x` feeds, or 2 for the result.
int position_in(const Patch& p) { return p["a"] != nullptr ? 0 : p["b"] != nullptr ? 1 : 2; }

Outcome fuse_scale(Patch& p, NodeTest gives_weights) {
  const int position = position_in(p);
  const Node& matmul = position == 2 ? p.producer("x") : p.node();
  const Node& scaling = position == 2 ? p.node() : *p.input(position)->producer;
  const std::optional<double> number = scalar_beside(p["factor"], p["x"]);
  if (!number || !is_float32(p["x"]) || has_weights(matmul, gives_weights) || (position == 2 && has_epilogue(matmul)))
    return {};
  const double alpha = NodeView(matmul).float_attr("alpha", 1) * (scaling.is("Div") ? 1 / *number : *number);
  // BLAS does not read its operands for a factor of 0, and an extreme one could overflow in another place.
  if (!(std::abs(alpha) > 1e-6 && std::abs(alpha) < 1e6)) return decline("the factor is {}", alpha);
  FusedNode fused(matmul);
  if (position < 2) fused.inputs[position] = p["x"];
  set_attribute(fused.attributes, "alpha", alpha);
  return fused.add_to(p);
}

/// BLAS can follow any strides as long as one of a matrix's own two axes is dense; for the result, its rows.
Outcome fuse_transpose(Patch& p, NodeTest gives_weights) {
  const int position = position_in(p), rank = p["x"]->type.rank();
  const Node& matmul = position == 2 ? p.producer("x") : p.node();
  const Node& transpose = position == 2 ? p.node() : *p.input(position)->producer;
  const std::string attribute = position == 0 ? "perm_a" : position == 1 ? "perm_b" : "perm_result";
  if (!is_float32(p["x"]) || has_weights(matmul, gives_weights) || matmul.attribute(attribute) != nullptr ||
      (position == 2 && has_epilogue(matmul)))
    return {};
  if (rank < 2 || matmul.input(0)->type.rank() < 2 || matmul.input(1)->type.rank() < 2)
    return decline("an operand may be a vector");
  const Shape perm = permutation_of(NodeView(transpose), rank);
  if (perm[rank - 1] != rank - 1 && (position == 2 || perm[rank - 2] != rank - 1))
    return decline("the matrices would have no dense axis");
  FusedNode fused(matmul);
  if (position < 2) fused.inputs[position] = p["x"];
  fused.attributes.emplace_back(attribute, perm);
  return fused.add_to(p);
}

bool is_plain_matmul(const Node& matmul) {
  return is_float32(matmul.output()) && matmul.input(0)->type.rank() == 2 && matmul.input(1)->type.rank() == 2 &&
         matmul.attribute("perm_result") == nullptr;
}

void set_transposed(FusedNode& matmul, int operand, bool transposed) {
  const std::string name = operand == 0 ? "perm_a" : "perm_b";
  std::erase_if(matmul.attributes, [&](const auto& entry) { return entry.first == name; });
  if (transposed) matmul.attributes.emplace_back(name, Shape{1, 0});
}

bool swaps_two_axes(const Node* transpose) {
  return transpose != nullptr && transpose->input(0)->type.rank() == 2 &&
         permutation_of(NodeView(*transpose), 2) == Shape{1, 0};
}

/// A matmul reads a matrix before its Transpose, even if that must stay for others.
Outcome read_before_transpose(Patch& p, NodeTest gives_weights) {
  if (!is_plain_matmul(p.node())) return {};
  for (int operand : {0, 1}) {
    const Node* transpose = made_by(p.input(operand), "Transpose");
    if (!swaps_two_axes(transpose) || (operand == 0 && has_weights(p.node(), gives_weights))) continue;
    FusedNode fused(p.node());
    fused.inputs[operand] = transpose->input(0);
    set_transposed(fused, operand, !is_transposed(p.node(), operand));
    return fused.add_to(p);
  }
  return {};
}

/// (a b)ᵀ is bᵀ aᵀ.
Outcome swap_operands(Patch& p, NodeTest gives_weights) {
  const Node& matmul = p.producer("y");
  if (!is_plain_matmul(matmul) || !swaps_two_axes(&p.node()) || has_epilogue(matmul) ||
      has_weights(matmul, gives_weights))
    return {};
  FusedNode fused(matmul);
  std::swap(fused.inputs[0], fused.inputs[1]);
  for (int operand : {0, 1}) set_transposed(fused, operand, !is_transposed(matmul, 1 - operand));
  return fused.add_to(p);
}

/// `wrap(x)` before either operand of a matmul, or after it.
template <class Wrap>
std::vector<Pattern> around_matmuls(const Wrap& wrap) {
  return for_both_matmuls([&](std::string_view name) {
    return std::vector{op(name, {wrap(any("x")).as("a")}), op(name, {any(), wrap(any("x")).as("b")}),
                       wrap(op(name).as("x"))};
  });
}

}  // namespace

RewritePass matmul_fusions(NodeTest gives_weights) {
  const auto knowing_weights = [gives_weights](Outcome (*apply)(Patch&, NodeTest)) {
    return [=](Patch& p) { return apply(p, gives_weights); };
  };
  std::vector<Pattern> scalings = around_matmuls([](const Pattern& x) { return x * any("factor"); });
  std::ranges::move(around_matmuls([](const Pattern& x) { return x / any("factor"); }), std::back_inserter(scalings));
  std::vector<Pattern> sums;
  for (std::string_view name : {"MatMul", "FusedMatMul", "LowPrecisionMatMul", "BlockMatMul", "HalfMatMul"})
    sums.push_back(op(name).as("y") + any("addend"));
  return {
      {"look-up-one-hot", {op("MatMul", {op("Cast", {op("Equal").as("hits")})})}, look_up_rows},
      {"lower-gemm", {op("Gemm")}, lower_gemm},
      {"fuse-matmul-scale", std::move(scalings), knowing_weights(fuse_scale)},
      {"fuse-matmul-transpose", around_matmuls([](const Pattern& x) { return op("Transpose", {x}); }),
       knowing_weights(fuse_transpose)},
      {"bypass-transpose", {op("MatMul"), op("FusedMatMul")}, knowing_weights(read_before_transpose)},
      {"swap-matmul-operands",
       for_both_matmuls([](std::string_view name) { return std::vector{op("Transpose", {op(name).as("y")})}; }),
       knowing_weights(swap_operands)},
      {"fuse-matmul-add", std::move(sums), fuse_addend},
  };
}

}  // namespace twinrun
