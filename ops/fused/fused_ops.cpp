#include "ops/fused/fused.h"

#include "ops/common/op.h"
#include "ops/common/wiring.h"
#include "ops/fused/decomposed.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "runtime/graph/expansion.h"

namespace twinrun {

Node second_of_pair(const Node& pair) {
  Node second{.def = pair.def, .opset = pair.opset, .sources = pair.sources};
  for (const auto& [name, value] : pair.attributes) {
    if (name.starts_with(kSecondPrefix)) second.attributes.emplace_back(name.substr(kSecondPrefix.size()), value);
  }
  return second;
}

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

/// The second filters are depthwise, and their shape is known.
void conv_pair_shape(ShapeContext& c) {
  describe_convolution(c, 1);
  Dims dims = *c.output_type(0).dims;
  const Node second = second_of_pair(c.node());
  std::ranges::copy(window_output(NodeView(second), spatial_part(dims), spatial_part(c.shape(kSecondFilters))),
                    dims.begin() + 2);
  c.set_dims(0, dims);
  c.set_dtype(0, c.dtype_attr("to", DType::f32));
}

double conv_pair_flops(const ShapeContext& c) {
  const Shape x = c.shape(0), first = c.shape(1), y = c.output_shape();
  const auto count = [](const Shape& shape) { return static_cast<double>(element_count(shape)); };
  return 2 * static_cast<double>(x[0]) *
         (count(first) * count(window_of(c, spatial_part(x), spatial_part(first)).output) +
          count(c.shape(kSecondFilters)) * count(spatial_part(y)));
}

Wire* expand_conv_pair(Expansion& e) {
  Attributes first = e.node().attributes;
  std::erase_if(first, [](const auto& entry) { return entry.first.starts_with(kSecondPrefix) || entry.first == "to"; });
  Wire* middle = e.add(e.input(0)->type.dtype == DType::bf16 ? "twinrun::NarrowConv" : "twinrun::FusedConv",
                       {e.input(0), e.input(1), e.node().input(kFusedBias)}, std::move(first));
  Wire* y = e.add("twinrun::FusedConv", {middle, e.input(kSecondFilters), e.node().input(kSecondBias)},
                  second_of_pair(e.node()).attributes);
  return cast(e, y, e.dtype_attr("to", DType::f32));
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

Dims score_dims(const ShapeContext& c) {
  const Dims products = matmul_dims(c, permuted(c, c.dims(0), "perm_q"), permuted(c, c.dims(1), "perm_k"));
  return c.has_input(kAttentionMask) ? c.broadcast(products, c.dims(kAttentionMask)) : products;
}

void attention_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2, kAttentionMask});
  c.set_dims(0, permuted(c, matmul_dims(c, score_dims(c), permuted(c, c.dims(2), "perm_v")), "perm_result"));
}

double attention_flops(const ShapeContext& c) {
  const Dim widths = permuted(c, c.dims(0), "perm_q").back() + permuted(c, c.dims(2), "perm_v").back();
  return 2 * static_cast<double>(product(score_dims(c)).number()) * static_cast<double>(widths.number());
}

Wire* expand_attention(Expansion& e) {
  const auto renamed = [&](std::initializer_list<std::pair<const char*, const char*>> names) {
    Attributes attributes;
    for (const auto& [own, name] : names) {
      if (e.has_attr(own)) attributes.emplace_back(name, *e.node().attribute(own));
    }
    return attributes;
  };
  Wire* scores = e.add("twinrun::FusedMatMul", {e.input(0), e.input(1)},
                       renamed({{"alpha", "alpha"}, {"perm_q", "perm_a"}, {"perm_k", "perm_b"}}));
  Wire* weights =
      e.add("Softmax", {e.has_input(kAttentionMask) ? e.add("Add", {scores, e.input(kAttentionMask)}) : scores});
  Wire* is_denormal = e.add("Less", {weights, e.scalar_like(weights, std::numeric_limits<float>::min())});
  weights = e.add("Where", {is_denormal, e.scalar_like(weights, 0), weights});
  if (e.flag_attr("zeroes_nan"))
    weights = e.add("Where", {e.add("IsNaN", {weights}), e.scalar_like(weights, 0), weights});
  return e.add("twinrun::FusedMatMul", {weights, e.input(2)},
               renamed({{"perm_v", "perm_b"}, {"perm_result", "perm_result"}}));
}

/// The columns of a matrix, or of its transpose, in panels of the given widths, each row after row. Spare columns
/// hold 1.
void panels_shape(ShapeContext& c) {
  int64_t columns = 0;
  for (int64_t width : c.ints_attr("widths")) columns += width;
  c.set_dims(0, {c.dim(0, c.int_attr("transposed")) * columns});
}

Wire* expand_panels(Expansion& e) {
  Wire* matrix = e.flag_attr("transposed") ? e.add("Transpose", {e.input(0)}) : e.input(0);
  const Shape shape = *matrix->type.shape();
  const int64_t spare = e.node().output()->type.dims->front().number() / shape[0] - shape[1];
  matrix = e.add("Pad", {matrix, e.ints({0, 0, 0, spare}), e.scalar_like(matrix, 1)});
  std::vector<Wire*> panels;
  for (int64_t left = 0; int64_t width : e.ints_attr("widths")) {
    panels.push_back(e.add("Reshape", {slice(e, matrix, 1, left, left + width), e.ints({-1})}));
    left += width;
  }
  return concat(e, panels, 0);
}

}  // namespace

void add_fused_ops(OpRegistry& ops) {
  static const std::string activation(kActivationAttributes);
  static const std::string conv = std::string(kConvAttributes) + activation,
                           matmul = "alpha perm_a perm_b perm_result" + activation;
  static const std::string pair =
      message("to {} {}{}", conv, kSecondPrefix, join(split(conv, ' '), message(" {}", kSecondPrefix)));
  add_decomposed(ops,
                 {.name = "FusedConv",
                  .inputs = {2, 4},
                  .attributes = conv,
                  .shape = fused_conv_shape,
                  .flops = [](const ShapeContext& c) { return convolution_flops(c, 1); }},
                 expand_fused_conv);
  add_decomposed(ops,
                 {.name = "FusedConvPair",
                  .inputs = {4, 5},
                  .attributes = pair,
                  .shape = conv_pair_shape,
                  .flops = conv_pair_flops},
                 expand_conv_pair);
  add_decomposed(ops,
                 {.name = "FusedMatMul",
                  .inputs = {2, 5},
                  .attributes = matmul,
                  .shape = fused_matmul_shape,
                  .flops = fused_matmul_flops},
                 expand_fused_matmul);
  add_decomposed(ops,
                 {.name = "FusedAttention",
                  .inputs = {3, 4},
                  .attributes = "alpha perm_q perm_k perm_v perm_result zeroes_nan",
                  .shape = attention_shape,
                  .flops = attention_flops},
                 expand_attention);
  add_decomposed(ops, {.name = "Panels", .attributes = "transposed widths", .shape = panels_shape}, expand_panels);
}

}  // namespace twinrun
