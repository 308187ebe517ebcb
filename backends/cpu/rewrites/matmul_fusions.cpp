#include <algorithm>
#include <cmath>

#include "backends/cpu/rewrites/rewrites.h"
#include "ops/fused/fused.h"
#include "ops/tensor/strided.h"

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
  return product.input(1)->type.constant() != nullptr && product.input(1)->type.rank() == 2;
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

/// `wrap(x)` before either operand of a product, or after it.
template <class Wrap>
std::vector<Pattern> around_products(const Wrap& wrap) {
  return for_both_products([&](std::string_view name) {
    return std::vector{op(name, {wrap(any("x")).as("a")}), op(name, {any(), wrap(any("x")).as("b")}),
                       wrap(op(name).as("x"))};
  });
}

}  // namespace

RewritePass matmul_fusions() {
  std::vector<Pattern> scalings = around_products([](const Pattern& x) { return x * any("factor"); });
  std::ranges::move(around_products([](const Pattern& x) { return x / any("factor"); }), std::back_inserter(scalings));
  return {
      {"lower-gemm", {op("Gemm")}, lower_gemm},
      {"fuse-matmul-scale", std::move(scalings), fuse_scale},
      {"fuse-matmul-transpose", around_products([](const Pattern& x) { return op("Transpose", {x}); }), fuse_transpose},
      {"fuse-matmul-add",
       for_both_products([](std::string_view name) { return std::vector{op(name).as("y") + any("addend")}; }),
       fuse_addend},
  };
}

}  // namespace twinrun::cpu
