#include <algorithm>
#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"
#include "runtime/core/minifloat.h"

namespace twinrun {
namespace {

using namespace pattern;

/// A model in 16 bits often takes its Softmax in float32, so that scores and weights are cast to and fro.
constexpr std::array kHalves{"half scores", "half weights", "half weights again"};

Pattern through(const char* half, const Pattern& x) { return op("Cast", {op("Cast", {x}).as(half)}); }

/// A float32 model that rounds on purpose keeps its Casts.
bool casts_only_as_halves_need(const Patch& p) {
  bool has_casts = false, computes_in_halves = false;
  for (const char* name : kHalves) {
    const Wire* half = p[name];
    if (half == nullptr) continue;
    if (!is_half(half->type.dtype) || !is_float32(half->consumers.front()->output())) return false;
    has_casts = true;
    computes_in_halves = computes_in_halves || !half->producer->sources.back().op.starts_with("Cast");
  }
  return !has_casts || computes_in_halves;
}

Outcome fuse_attention(Patch& p) {
  const Node &first = p.producer("products"), &second = p.node();
  const NodeView softmax(p.producer("weights"));
  Wire *q = first.input(0), *k = first.input(1), *v = second.input(1),
       *mask = p["mask"] != nullptr ? p["mask"] : first.input(kFusedBias);
  const int rank = q->type.rank();
  if (!casts_only_as_halves_need(p)) return decline("its Casts are not those of a model in 16 bits");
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
    const Pattern products = op(first, {any(), any()}).as("products"), masked = products + any("mask");
    const Pattern capped = products * any("cap"), rounded = through(kHalves[0], products);
    for (const Pattern& scores : {products, masked, capped, capped + any("mask"), rounded, rounded + any("mask"),
                                  through(kHalves[0], masked)}) {
      const Pattern weights = op("Softmax", {scores}).as("weights"), narrowed = through(kHalves[1], weights);
      // torch's scaled_dot_product_attention guards against rows in which every key is masked.
      const Pattern guarded = op("Where", {op("IsNaN", {weights}), any("zero"), weights});
      for (const Pattern& used : {weights, guarded, narrowed, through(kHalves[2], narrowed)}) {
        for (std::string_view second : {"FusedMatMul", "MatMul"}) rewrite.patterns.push_back(op(second, {used, any()}));
      }
    }
  }
  return rewrite;
}

}  // namespace twinrun
