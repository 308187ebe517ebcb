#include "backends/common/fused/fused.h"

#include "backends/common/fused/decomposed.h"
#include "ops/common/op.h"
#include "ops/common/wiring.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "runtime/graph/expansion.h"

namespace twinrun {

Wire* add_fused_activation(Expansion& e, Wire* y) {
  const std::optional<Activation> activation = activation_of(e);
  if (!activation) return y;
  if (activation->op != "Clip") return e.add(activation->op, {y}, activation->attributes);
  return e.add("Clip",
               {y, e.scalar_like(y, e.float_attr("activation_min")), e.scalar_like(y, e.float_attr("activation_max"))});
}

std::optional<Activation> activation_of(const NodeView& fused) {
  if (!fused.has_attr("activation")) return std::nullopt;
  Activation activation{fused.string_attr("activation")};
  for (const auto& [name, value] : fused.node().attributes) {
    if (name.starts_with(kActivationPrefix))
      activation.attributes.emplace_back(name.substr(kActivationPrefix.size()), value);
  }
  return activation;
}

namespace {

Wire* add_epilogue(Expansion& e, Wire* y) {
  return add_fused_activation(e, e.has_input(kFusedAddend) ? e.add("Add", {y, e.input(kFusedAddend)}) : y);
}

void check_addend(const ShapeContext& c, int input) {
  c.require_same_type({0, input});
  c.require_broadcasts_to(input, *c.output_type(0).dims);
}

void fused_conv_shape(ShapeContext& c) {
  conv_shape(c);
  check_addend(c, kFusedAddend);
}

Wire* expand_fused_conv(Expansion& e) {
  Attributes attributes = e.node().attributes;
  std::erase_if(attributes, [](const auto& entry) { return entry.first.starts_with("activation"); });
  return add_epilogue(e, e.add("Conv", {e.input(0), e.input(1), e.node().input(kFusedBias)}, std::move(attributes)));
}

Dims permuted(const ShapeContext& c, Dims dims, std::string_view attribute) {
  if (!c.has_attr(attribute)) return dims;
  if (c.ints_attr(attribute).size() != dims.size())
    c.fail("{} is {}, for the shape {}", attribute, c.ints_attr(attribute), dims);
  Dims result;
  for (int axis : c.axes(c.ints_attr(attribute), static_cast<int>(dims.size()))) result.push_back(dims[axis]);
  return result;
}

void fused_matmul_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  c.set_dims(0, permuted(c, matmul_dims(c, permuted(c, c.dims(0), "perm_a"), permuted(c, c.dims(1), "perm_b")),
                         "perm_result"));
  check_addend(c, kFusedBias);
  check_addend(c, kFusedAddend);
}

double fused_matmul_flops(const ShapeContext& c) {
  const int64_t depth = permuted(c, c.dims(0), "perm_a").back().number();
  return 2.0 * static_cast<double>(element_count(c.output_shape())) * static_cast<double>(depth);
}

Wire* expand_fused_matmul(Expansion& e) {
  const auto transposed_by = [&](Wire* wire, std::string_view attribute) {
    return e.has_attr(attribute) ? e.add("Transpose", {wire}, {{"perm", e.ints_attr(attribute)}}) : wire;
  };
  Wire* y = e.add("MatMul", {transposed_by(e.input(0), "perm_a"), transposed_by(e.input(1), "perm_b")});
  if (e.has_attr("alpha")) y = e.add("Mul", {y, e.scalar_like(y, e.float_attr("alpha"))});
  y = transposed_by(y, "perm_result");
  return add_epilogue(e, e.has_input(kFusedBias) ? e.add("Add", {y, e.input(kFusedBias)}) : y);
}

/// Keys or values as the matmuls see them.
Dims shared_dims(const ShapeContext& c, int input) {
  Dims dims = permuted(c, c.dims(input), input == 1 ? "perm_k" : "perm_v");
  if (c.has_attr("group")) dims.at(1) = dims.at(1) * c.int_attr("group");
  return dims;
}

Dims score_dims(const ShapeContext& c) {
  const Dims products = matmul_dims(c, permuted(c, c.dims(0), "perm_q"), shared_dims(c, 1));
  return c.has_input(kAttentionMask) ? c.broadcast(products, c.dims(kAttentionMask)) : products;
}

void attention_shape(ShapeContext& c) {
  c.require_same_type({0, kAttentionMask});
  const Dims scores = score_dims(c);
  c.set_dims(0, permuted(c, matmul_dims(c, scores, shared_dims(c, 2)), "perm_result"));
  for (int input : {kAttentionEnds, kAttentionFirsts}) {
    if (c.has_input(input)) c.require_broadcasts_to(input, {scores.at(0), scores.at(2)});
  }
}

double attention_flops(const ShapeContext& c) {
  const Dim widths = permuted(c, c.dims(0), "perm_q").back() + permuted(c, c.dims(2), "perm_v").back();
  return 2 * static_cast<double>(product(score_dims(c)).number()) * static_cast<double>(widths.number());
}

Wire* expanded_keys(Expansion& e, int input) {
  Wire* x = cast(e, e.input(input), DType::f32);
  if (e.flag_attr("skips_unseen_keys"))
    x = e.add("twinrun::SeenKeys", {x, e.input(kAttentionEnds), e.node().input(kAttentionFirsts)},
              {{"repeats_first", int64_t{input == 1 ? 1 : 0}}});
  const int64_t group = e.int_attr("group", 1);
  if (group == 1) return x;
  Shape heads(known_size(e, x, 1).value() * group);
  for (int64_t head = 0; head < std::ssize(heads); ++head) heads[head] = head / group;
  return e.add("Gather", {x, e.ints(heads)}, {{"axis", int64_t{1}}});
}

Wire* expand_attention(Expansion& e) {
  const auto renamed = [&](std::initializer_list<std::pair<const char*, const char*>> names) {
    Attributes attributes;
    for (const auto& [own, name] : names) {
      if (e.has_attr(own)) attributes.emplace_back(name, *e.node().attribute(own));
    }
    return attributes;
  };
  Wire* scores = e.add("twinrun::FusedMatMul", {e.input(0), expanded_keys(e, 1)},
                       renamed({{"alpha", "alpha"}, {"perm_q", "perm_a"}, {"perm_k", "perm_b"}}));
  if (e.has_attr("softcap")) scores = times(e, e.add("Tanh", {scores}), e.float_attr("softcap"));
  Wire *bias = e.node().input(kAttentionMask), *zero = e.scalar_like(scores, 0),
       *hidden = e.scalar_like(scores, -kInfinity);
  if (e.has_input(kAttentionEnds)) {
    Wire* visible =
        e.add("twinrun::KeyMask", {size_of(e, scores, -1), e.input(kAttentionEnds), e.node().input(kAttentionFirsts)});
    bias = e.add("Where", {visible, bias != nullptr ? bias : zero, hidden});
  }
  Wire* weights = e.add("Softmax", {plus(e, scores, bias)});
  Wire* is_denormal = e.add("Less", {weights, e.scalar_like(weights, std::numeric_limits<float>::min())});
  weights = e.add("Where", {is_denormal, e.scalar_like(weights, 0), weights});
  if (e.flag_attr("zeroes_nan"))
    weights = e.add("Where", {e.add("IsNaN", {weights}), e.scalar_like(weights, 0), weights});
  Wire* y = e.add("twinrun::FusedMatMul", {weights, expanded_keys(e, 2)}, renamed({{"perm_v", "perm_b"}}));
  if (e.flag_attr("zeroes_blind_rows"))
    y = e.add("Where", {e.add("Equal", {e.add("ReduceMax", {bias, e.ints({-1})}), hidden}), zero, y});
  return e.has_attr("perm_result") ? transpose(e, y, e.ints_attr("perm_result")) : y;
}

}  // namespace

void add_fused_ops(OpRegistry& ops) {
  static const std::string activation(kActivationAttributes);
  static const std::string conv = std::string(kConvAttributes) + activation,
                           matmul = "alpha perm_a perm_b perm_result" + activation + std::string(kUsedRowsAttributes);
  add_decomposed(ops,
                 {.name = "FusedConv",
                  .inputs = {2, 4},
                  .attributes = conv,
                  .shape = fused_conv_shape,
                  .flops = [](const ShapeContext& c) { return convolution_flops(c, 1); }},
                 expand_fused_conv);
  add_decomposed(ops,
                 {.name = "FusedMatMul",
                  .inputs = {2, 7},
                  .attributes = matmul,
                  .shape = fused_matmul_shape,
                  .flops = fused_matmul_flops},
                 expand_fused_matmul);
  add_decomposed(ops,
                 {.name = "FusedAttention",
                  .inputs = {3, 6},
                  .attributes = "alpha group perm_q perm_k perm_v perm_result skips_unseen_keys softcap "
                                "zeroes_blind_rows zeroes_nan",
                  .shape = attention_shape,
                  .flops = attention_flops},
                 expand_attention);
}

}  // namespace twinrun
