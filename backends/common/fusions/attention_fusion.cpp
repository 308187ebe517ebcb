#include <algorithm>
#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"

namespace twinrun {
namespace {

using namespace pattern;

Outcome fuse_attention(Patch& p) {
  const Node &first = p.producer("products"), &second = p.node();
  const NodeView softmax(p.producer("weights"));
  Wire *q = first.input(0), *k = first.input(1), *v = second.input(1),
       *mask = p["mask"] != nullptr ? p["mask"] : first.input(kFusedBias);
  const int rank = q->type.rank();
  if (!is_float32(q)) return decline("it is not float32");
  if (rank < 2 || k->type.rank() != rank || v->type.rank() != rank || p["weights"]->type.rank() != rank)
    return decline("the ranks differ");
  if (softmax.axis(softmax.int_attr("axis", softmax.opset() < 13 ? 1 : -1), rank) != rank - 1)
    return decline("the Softmax is not over the keys");
  if (p["zero"] != nullptr && scalar_beside(p["zero"], q) != 0) return decline("NaN is not replaced by 0");
  if (first.inputs.size() > (p["mask"] != nullptr ? 2U : 4U) || second.inputs.size() > 2 ||
      has_any(first, {"perm_result"}) || has_any(second, {"activation", "alpha", "perm_a"}))
    return decline("its matmuls do more than attention does");
  const std::optional<double> cap = p["cap"] != nullptr ? scalar_beside(p["cap"], q) : std::nullopt;
  if (NodeView(first).string_attr("activation", "") != (p["cap"] != nullptr ? "Tanh" : "") ||
      (p["cap"] != nullptr && (!(cap > 0) || first.inputs.size() > 2)))
    return decline("its scores go through a function that is no soft cap");
  if (const Shape& perm = NodeView(first).ints_attr("perm_a"); !perm.empty() && perm.back() != rank - 1)
    return decline("a query is not contiguous");
  if (mask != nullptr &&
      (mask->type.rank() < 1 || (mask->type.dims->back() == 1 && p["products"]->type.dims->back() != 1)))
    return decline("its mask is the same for every key");

  if (first.input(kFusedAddend) != nullptr) mask = p.add("Add", {mask, first.input(kFusedAddend)});
  Attributes attributes;
  for (const auto& [name, value] : first.attributes) {
    if (name != "activation")
      attributes.emplace_back(name == "perm_a" ? "perm_q" : name == "perm_b" ? "perm_k" : name, value);
  }
  if (cap) attributes.emplace_back("softcap", *cap);
  for (const auto& [name, value] : second.attributes)
    attributes.emplace_back(name == "perm_b" ? "perm_v" : name, value);
  if (p["zero"] != nullptr) attributes.emplace_back("zeroes_nan", int64_t{1});
  return p.add("twinrun::FusedAttention", {q, k, v, mask}, std::move(attributes));
}

}  // namespace

Rewrite attention_fusion() {
  Rewrite rewrite{.name = "fuse-attention", .apply = fuse_attention};
  for (std::string_view first : {"FusedMatMul", "MatMul"}) {
    const Pattern products = op(first, {any(), any()}).as("products");
    const Pattern capped = products * any("cap");
    for (const Pattern& scores : {products, products + any("mask"), capped, capped + any("mask")}) {
      const Pattern weights = op("Softmax", {scores}).as("weights");
      // torch's scaled_dot_product_attention guards against rows in which every key is masked.
      for (const Pattern& used : {weights, op("Where", {op("IsNaN", {weights}), any("zero"), weights})}) {
        for (std::string_view second : {"FusedMatMul", "MatMul"}) rewrite.patterns.push_back(op(second, {used, any()}));
      }
    }
  }
  return rewrite;
}

}  // namespace twinrun
