#include <algorithm>
#include <cmath>
#include <ranges>

#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "ops/fused/fused.h"
#include "ops/tensor/strided.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

using namespace pattern;

template <class Make>
std::vector<Pattern> for_both_products(const Make& make) {
  std::vector<Pattern> patterns = make("MatMul");
  std::ranges::move(make("FusedMatMul"), std::back_inserter(patterns));
  return patterns;
}

bool has_epilogue(const Node& product) {
  return product.inputs.size() > 2 || product.attribute("activation") != nullptr;
}

/// Constant weights are packed by a kernel that takes no scale and no transposes.
bool has_weights(const Node& product) {
  const Wire* weights = product.input(1);
  return weights->type.rank() == 2 && (weights->type.constant() != nullptr ||
                                       (weights->producer != nullptr && dequantizes_weights(*weights->producer)));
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

Outcome fuse_addend(Patch& p) {
  const Node& product = p.producer("y");
  if (!is_float32(p["y"])) return decline("it is not float32");
  if (product.attribute("activation") != nullptr || product.input(kFusedAddend) != nullptr)
    return decline("the product is full");
  if (!fits_into(p["addend"], p["y"])) return decline("'{}' may widen the product", p["addend"]->name);
  FusedNode fused(product);
  fused.inputs[product.input(kFusedBias) == nullptr ? kFusedBias : kFusedAddend] = p["addend"];
  return fused.add_to(p);
}

/// The operand of the match that `x` feeds, or 2 for the result.
int position_in(const Patch& p) { return p["a"] != nullptr ? 0 : p["b"] != nullptr ? 1 : 2; }

Outcome fuse_scale(Patch& p) {
  const int position = position_in(p);
  const Node& product = position == 2 ? p.producer("x") : p.node();
  const Node& scaling = position == 2 ? p.node() : *p.input(position)->producer;
  const std::optional<double> number = scalar_beside(p["factor"], p["x"]);
  if (!number || !is_float32(p["x"]) || has_weights(product) || (position == 2 && has_epilogue(product))) return {};
  const double alpha = NodeView(product).float_attr("alpha", 1) * (scaling.is("Div") ? 1 / *number : *number);
  // BLAS does not read its operands for a factor of 0, and an extreme one could overflow in another place.
  if (!(std::abs(alpha) > 1e-6 && std::abs(alpha) < 1e6)) return decline("the factor is {}", alpha);
  FusedNode fused(product);
  if (position < 2) fused.inputs[position] = p["x"];
  set_attribute(fused.attributes, "alpha", alpha);
  return fused.add_to(p);
}

/// BLAS can follow any strides as long as one of a matrix's own two axes is dense; for the result, its rows.
Outcome fuse_transpose(Patch& p) {
  const int position = position_in(p), rank = p["x"]->type.rank();
  const Node& product = position == 2 ? p.producer("x") : p.node();
  const Node& transpose = position == 2 ? p.node() : *p.input(position)->producer;
  const std::string attribute = position == 0 ? "perm_a" : position == 1 ? "perm_b" : "perm_result";
  if (!is_float32(p["x"]) || has_weights(product) || product.attribute(attribute) != nullptr ||
      (position == 2 && has_epilogue(product)))
    return {};
  if (rank < 2 || product.input(0)->type.rank() < 2 || product.input(1)->type.rank() < 2)
    return decline("an operand may be a vector");
  const Shape perm = permutation_of(NodeView(transpose), rank);
  if (perm[rank - 1] != rank - 1 && (position == 2 || perm[rank - 2] != rank - 1))
    return decline("the matrices would have no dense axis");
  FusedNode fused(product);
  if (position < 2) fused.inputs[position] = p["x"];
  fused.attributes.emplace_back(attribute, perm);
  return fused.add_to(p);
}

bool is_plain_matrix_product(const Node& product) {
  return is_float32(product.output()) && product.input(0)->type.rank() == 2 && product.input(1)->type.rank() == 2 &&
         product.attribute("perm_result") == nullptr;
}

/// For a product of two matrices.
bool is_transposed(const Node& product, int operand) {
  return NodeView(product).ints_attr(operand == 0 ? "perm_a" : "perm_b") == Shape{1, 0};
}

void set_transposed(FusedNode& product, int operand, bool transposed) {
  const std::string name = operand == 0 ? "perm_a" : "perm_b";
  std::erase_if(product.attributes, [&](const auto& entry) { return entry.first == name; });
  if (transposed) product.attributes.emplace_back(name, Shape{1, 0});
}

bool swaps_two_axes(const Node* transpose) {
  return transpose != nullptr && transpose->input(0)->type.rank() == 2 &&
         permutation_of(NodeView(*transpose), 2) == Shape{1, 0};
}

/// A product reads a matrix before its Transpose, even if that must stay for others.
Outcome read_before_transpose(Patch& p) {
  if (!is_plain_matrix_product(p.node())) return {};
  for (int operand : {0, 1}) {
    const Node* transpose = made_by(p.input(operand), "Transpose");
    if (!swaps_two_axes(transpose) || (operand == 0 && has_weights(p.node()))) continue;
    FusedNode fused(p.node());
    fused.inputs[operand] = transpose->input(0);
    set_transposed(fused, operand, !is_transposed(p.node(), operand));
    return fused.add_to(p);
  }
  return {};
}

/// (a b)ᵀ is bᵀ aᵀ.
Outcome swap_operands(Patch& p) {
  const Node& product = p.producer("y");
  if (!is_plain_matrix_product(product) || !swaps_two_axes(&p.node()) || has_epilogue(product) || has_weights(product))
    return {};
  FusedNode fused(product);
  std::swap(fused.inputs[0], fused.inputs[1]);
  for (int operand : {0, 1}) set_transposed(fused, operand, !is_transposed(product, 1 - operand));
  return fused.add_to(p);
}

bool could_read_panels(const Node& node, const Wire* weights, bool transposed) {
  return (node.is("MatMul") || node.is("FusedMatMul")) && node.input(1) == weights &&
         is_transposed(node, 1) == transposed && !has_any(node, {"alpha", "perm_a", "perm_result"});
}

Outcome share_packing(Patch& p) {
  Wire* weights = p.input(1);
  const std::optional<Shape> shape = weights->type.shape();
  const bool transposed = is_transposed(p.node(), 1);
  if (!is_float32(weights) || !shape || shape->size() != 2 || std::ranges::count(*shape, 0) > 0 ||
      weights->type.constant() != nullptr || p.has_input(kFusedPanels) ||
      !could_read_panels(p.node(), weights, transposed))
    return {};
  if (const std::optional<Shape> rows = p.input(0)->type.shape();
      rows && element_count(*rows) <= 2 * (*shape)[transposed ? 1 : 0])
    return decline("one or two rows read the matrix faster where it lies");
  const auto packs = [&](const Node* node) {
    return node->is("Panels") && NodeView(*node).flag_attr("transposed") == transposed;
  };
  // Looking at all readers would take quadratic time; packing again for each thousand costs next to nothing.
  auto latest = weights->consumers | std::views::reverse | std::views::take(1000);
  const auto found = std::ranges::find_if(latest, packs);
  FusedNode fused(p.node());
  if (found != latest.end()) {
    fused.inputs.push_back((*found)->output());
    return fused.add_to(p);
  }
  if (std::ranges::none_of(
          latest, [&](const Node* node) { return node != &p.node() && could_read_panels(*node, weights, transposed); }))
    return {};
  Shape widths;
  for (const Panel& panel : PanelLayout(1, (*shape)[transposed ? 0 : 1]).panels) widths.push_back(panel.stride);
  fused.inputs.push_back(
      p.add("twinrun::Panels", {weights}, {{"transposed", int64_t{transposed}}, {"widths", widths}}));
  return fused.add_to(p);
}

/// `wrap(x)` before either operand of a product, or after it.
template <class Wrap>
std::vector<Pattern> around_products(const Wrap& wrap) {
  return for_both_products([&](std::string_view name) {
    return std::vector{op(name, {wrap(any("x")).as("a")}), op(name, {any(), wrap(any("x")).as("b")}),
                       wrap(op(name).as("x"))};
  });
}

}  // namespace

Rewrite shared_packing() { return {"share-packing", {op("MatMul"), op("FusedMatMul")}, share_packing}; }

RewritePass matmul_fusions() {
  std::vector<Pattern> scalings = around_products([](const Pattern& x) { return x * any("factor"); });
  std::ranges::move(around_products([](const Pattern& x) { return x / any("factor"); }), std::back_inserter(scalings));
  std::vector<Pattern> sums;
  for (std::string_view name : {"MatMul", "FusedMatMul", "NarrowMatMul", "BlockMatMul"})
    sums.push_back(op(name).as("y") + any("addend"));
  return {
      {"lower-gemm", {op("Gemm")}, lower_gemm},
      {"fuse-matmul-scale", std::move(scalings), fuse_scale},
      {"fuse-matmul-transpose", around_products([](const Pattern& x) { return op("Transpose", {x}); }), fuse_transpose},
      {"bypass-transpose", {op("MatMul"), op("FusedMatMul")}, read_before_transpose},
      {"swap-matmul-operands",
       for_both_products([](std::string_view name) { return std::vector{op("Transpose", {op(name).as("y")})}; }),
       swap_operands},
      {"fuse-matmul-add", std::move(sums), fuse_addend},
  };
}

}  // namespace twinrun::cpu
