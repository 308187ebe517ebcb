// The shape rule and the reference kernel of MoE and QMoE.
#include "ops/microsoft/moe.h"

#include <numbers>
#include <numeric>

#include "ops/common/matrix.h"
#include "ops/microsoft/microsoft.h"
#include "runtime/core/watch.h"

namespace twinrun::moe {
namespace {

constexpr int kAbsent = 100;

bool is_quantized(const NodeView& node) { return node.node().op() == "QMoE"; }

int64_t packed_bytes(int64_t count, int64_t bits) { return ceil_div(checked_multiply(count, bits), 8); }

void require_count(const ShapeContext& c, int input, int64_t experts, int64_t each) {
  if (!c.has_input(input)) return;
  if (c.dim(input, 0).conflicts_with(experts) || product(c.dims(input)).conflicts_with(Dim(experts) * each))
    c.fail("'{}' has shape {}; expected {} elements for each of {} experts", c.input_name(input), c.dims(input), each,
           experts);
}

/// Layers count from 1, as in the names of their inputs.
Layer inputs_of_layer(const NodeView& node, int number) {
  if (!is_quantized(node))
    return {.weights = 2 * number, .scales = kAbsent, .bias = 2 * number + 1, .zero_points = kAbsent};
  const int64_t bits =
      node.int_attr(message("fc{}_expert_weight_bits", number), node.int_attr("expert_weight_bits", 4));
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8)
    node.fail("its weights have {} bits; expected 2, 3, 4 or 8", bits);
  return {.weights = 3 * number - 1,
          .scales = 3 * number,
          .bias = 3 * number + 1,
          .zero_points = 10 + number,
          .bits = bits};
}

void check_quantization(const ShapeContext& c, int64_t experts, Layer& layer) {
  c.require_type(layer.weights, {DType::u8});
  c.require_type(layer.zero_points, {DType::u8});
  c.require_type(layer.scales, kFloats);
  if (layer.columns * layer.bits % 8 != 0)
    c.fail("rows of {} weights of {} bits are not whole bytes", layer.columns, layer.bits);
  require_count(c, layer.weights, experts, checked_multiply(layer.rows, packed_bytes(layer.columns, layer.bits)));
  const bool has_blocks = c.rank(layer.scales) == 3;
  layer.blocks = has_blocks ? c.number(c.dim(layer.scales, 2)) : 1;
  const int64_t block_size = c.int_attr("block_size", 0);
  if (layer.blocks < 1 || layer.columns % layer.blocks != 0 ||
      (has_blocks && block_size > 0 && block_size != layer.columns / layer.blocks)) {
    c.fail("'{}' has shape {}, which does not fit rows of {} weights and block_size = {}", c.input_name(layer.scales),
           c.dims(layer.scales), layer.columns, block_size);
  }
  require_count(c, layer.scales, experts, layer.rows * layer.blocks);
  if (!c.has_input(layer.zero_points)) return;
  layer.packs_zero_points_by_row = layer.blocks > 1 || c.rank(layer.zero_points) == 3;
  require_count(c, layer.zero_points, experts,
                layer.packs_zero_points_by_row ? layer.rows * packed_bytes(layer.blocks, layer.bits)
                                               : packed_bytes(layer.rows, layer.bits));
}

Layer checked_layer(const ShapeContext& c, int number, int64_t experts, int64_t rows, int64_t columns) {
  Layer layer = inputs_of_layer(c, number);
  layer.rows = rows;
  layer.columns = columns;
  c.require_same_type({kTokens, layer.bias});
  require_count(c, layer.bias, experts, rows);
  c.shape(layer.weights);
  if (is_quantized(c)) {
    check_quantization(c, experts, layer);
  } else {
    c.require_same_type({kTokens, layer.weights});
    require_count(c, layer.weights, experts, checked_multiply(rows, columns));
  }
  return layer;
}

void refuse_unsupported_experts(const ShapeContext& c) {
  // ONNX Runtime's kernels for processors ignore the sparse mixer, and those for GPUs apply it.
  require_default(c, "use_sparse_mixer");
  require_default(c, "swiglu_limit_after_activation");
  c.choice_attr("quant_type", {"int"});
  if (c.int_attr("weights_prepacked", 0) > 0) c.fail("its weights are packed for a GPU");
  for (int input = kRouterWeights + 1; input < c.input_count(); ++input) {
    if (c.has_input(input))
      c.fail("'{}' is a scale for floating-point weights, but these are integers", c.input_name(input));
  }
}

Fusion fusion_of(const ShapeContext& c, Activation activation, bool has_third_layer) {
  if (activation != Activation::swiglu) return Fusion::none;
  const int64_t fusion = c.int_attr("swiglu_fusion", 0);
  if (fusion < 0 || fusion > 2 || (fusion == 0) != has_third_layer)
    c.fail("swiglu_fusion is {}; expected {}", fusion, has_third_layer ? "0 with fc3" : "1 or 2 without fc3");
  return static_cast<Fusion>(fusion);
}

void mixture_shape(ShapeContext& c) {
  refuse_unsupported_experts(c);
  c.require_same_type({kTokens, kLogits, kRouterWeights});
  c.require_rank(kTokens, 2, 3);
  same_shape(c);
  const Dims& dims = c.dims(kTokens);
  const Dims routes{product(std::span(dims).first(dims.size() - 1)), mixture_of(c).experts};
  for (const int input : {kLogits, kRouterWeights}) c.require_dims(input, routes);
}

/// A field of a stream of bits that starts at byte `first`, lowest bits first.
int field_at(std::span<const uint8_t> bytes, int64_t first, int64_t index, int64_t bits) {
  const int64_t byte = first + index * bits / 8, shift = index * bits % 8;
  const int window = bytes[byte] | (shift + bits > 8 ? bytes[byte + 1] << 8 : 0);
  return (window >> shift) & ((1 << bits) - 1);
}

double zero_point_of(const ShapeContext& c, const Layer& layer, int64_t expert, int64_t row, int64_t block) {
  if (!c.has_input(layer.zero_points)) return 1 << (layer.bits - 1);
  const std::span<const uint8_t> bytes = c.input(layer.zero_points).values<uint8_t>();
  if (!layer.packs_zero_points_by_row)
    return field_at(bytes, expert * packed_bytes(layer.rows, layer.bits), row, layer.bits);
  return field_at(bytes, (expert * layer.rows + row) * packed_bytes(layer.blocks, layer.bits), block, layer.bits);
}

/// One expert's matrix, as [columns, rows].
std::vector<double> weights_of(const ShapeContext& c, const Layer& layer, int64_t expert) {
  const Tensor& stored = c.input(layer.weights);
  std::vector<double> weights = working_space<double>(layer.columns, layer.rows);
  const int64_t block_size = layer.columns / layer.blocks;
  for (int64_t row = 0; row < layer.rows; ++row) {
    const int64_t line = expert * layer.rows + row;
    if (layer.bits == 0) {
      for (int64_t k = 0; k < layer.columns; ++k)
        weights[k * layer.rows + row] = get_double(stored, line * layer.columns + k);
      continue;
    }
    const std::span<const uint8_t> bytes = stored.values<uint8_t>();
    const int64_t first = line * packed_bytes(layer.columns, layer.bits);
    for (int64_t block = 0; block < layer.blocks; ++block) {
      const double scale = get_double(c.input(layer.scales), line * layer.blocks + block);
      const double zero_point = zero_point_of(c, layer, expert, row, block);
      for (int64_t k = block * block_size; k < (block + 1) * block_size; ++k)
        weights[k * layer.rows + row] = (field_at(bytes, first, k, layer.bits) - zero_point) * scale;
    }
  }
  return weights;
}

std::vector<double> projected(const ShapeContext& c, const Layer& layer, int64_t expert, const std::vector<double>& x) {
  std::vector<double> y = matmul(x, {std::ssize(x) / layer.columns, layer.columns}, weights_of(c, layer, expert),
                                 {layer.columns, layer.rows});
  for (int64_t i = 0; i < std::ssize(y) && c.has_input(layer.bias); ++i)
    y[i] += get_double(c.input(layer.bias), expert * layer.rows + i % layer.rows);
  return y;
}

double activated(Activation activation, double x) {
  if (activation == Activation::relu) return max_or_nan(x, 0);
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::identity) return x;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

std::vector<double> feed_forward(const ShapeContext& c, const Mixture& m, int64_t expert,
                                 const std::vector<double>& x) {
  const std::vector<double> up = projected(c, m.up, expert, x);
  const std::vector<double> third = m.linear ? projected(c, *m.linear, expert, x) : std::vector<double>();
  const double alpha = c.float_attr("activation_alpha", 1), beta = c.float_attr("activation_beta", 0);
  const double limit = c.float_attr("swiglu_limit", kInfinity);
  const int64_t inner = m.down.columns;
  std::vector<double> hidden(up.size() / m.up.rows * inner);
  for (int64_t i = 0; i < std::ssize(hidden); ++i) {
    if (m.activation != Activation::swiglu) {
      hidden[i] = activated(m.activation, up[i]) * (m.linear ? third[i] : 1);
      continue;
    }
    const bool interleaves = m.fusion == Fusion::interleaved;
    const int64_t at = m.linear ? i : interleaves ? 2 * i : i / inner * 2 * inner + i % inner;
    const double gate = min_or_nan(up[at], limit), linear = m.linear ? third[i] : up[at + (interleaves ? 1 : inner)];
    hidden[i] = gate / (1 + std::exp(-alpha * gate)) * (min_or_nan(max_or_nan(linear, -limit), limit) + beta);
  }
  return projected(c, m.down, expert, hidden);
}

struct Route {
  int64_t token;
  double weight;
};

/// For each expert, the tokens that chose it. Of two experts with equal logits, ONNX Runtime takes the later.
std::vector<std::vector<Route>> routes_of(const ShapeContext& c, const Mixture& m) {
  const std::vector<double> all_logits = c.doubles(kLogits);
  const bool has_weights = c.has_input(kRouterWeights);
  std::vector<std::vector<Route>> routes(m.experts);
  std::vector<int64_t> ranking(m.experts);
  for (int64_t token = 0; token < c.shape(kLogits)[0]; ++token) {
    const std::span logits = std::span(all_logits).subspan(token * m.experts, m.experts);
    std::iota(ranking.rbegin(), ranking.rend(), 0);
    std::ranges::stable_sort(ranking, [&](int64_t a, int64_t b) {
      return !std::isnan(logits[b]) && (std::isnan(logits[a]) || logits[a] > logits[b]);
    });
    const auto weight_of = [&](int64_t expert) {
      return has_weights ? get_double(c.input(kRouterWeights), token * m.experts + expert)
                         : std::exp(logits[expert] - logits[ranking[0]]);
    };
    double total = 0;
    for (const int64_t expert : std::span(ranking).first(m.normalizes ? m.chosen : m.experts))
      total += weight_of(expert);
    const double factor = has_weights && !m.normalizes ? 1 : total == 0 ? 0 : 1 / total;
    for (const int64_t expert : std::span(ranking).first(m.chosen))
      routes[expert].push_back({token, weight_of(expert) * factor});
  }
  return routes;
}

void mixture_reference(ReferenceContext& c) {
  const Mixture m = mixture_of(c);
  const int64_t size = m.up.columns;
  const std::vector<double> x = c.doubles(kTokens);
  const std::vector<std::vector<Route>> routes = routes_of(c, m);
  std::vector<double> y(x.size());
  for (int64_t expert = 0; expert < m.experts; ++expert) {
    if (routes[expert].empty()) continue;
    std::vector<double> tokens;
    for (const Route& route : routes[expert])
      tokens.insert(tokens.end(), x.begin() + route.token * size, x.begin() + (route.token + 1) * size);
    const std::vector<double> results = feed_forward(c, m, expert, tokens);
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      const Route& route = routes[expert][i / size];
      y[route.token * size + i % size] += route.weight * results[i];
    }
  }
  c.store(0, y);
}

double mixture_flops(const ShapeContext& c) {
  const Mixture m = mixture_of(c);
  const int64_t rows = m.up.rows + m.down.columns * (m.linear ? 2 : 1);
  return 2.0 * static_cast<double>(element_count(c.shape(kTokens))) * static_cast<double>(m.chosen * rows);
}

}  // namespace

Mixture mixture_of(const ShapeContext& c) {
  const auto activation =
      static_cast<Activation>(c.choice_attr("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"}));
  const bool has_third_layer = c.has_input(inputs_of_layer(c, 3).weights);
  const Fusion fusion = fusion_of(c, activation, has_third_layer);
  const Layer down = inputs_of_layer(c, 2);
  c.require_rank(down.weights, 3);
  const Shape stored = c.shape(down.weights);
  const int64_t experts = stored[0], size = c.number(c.dim(kTokens, -1)), chosen = c.int_attr("k", 1);
  if (chosen < 1 || chosen > experts) c.fail("k is {}, but there are {} experts", chosen, experts);
  const int64_t count = element_count(stored, 1, 3),
                weights = down.bits > 0 ? checked_multiply(count, 8) / down.bits : count;
  if (size < 1 || weights < size)
    c.fail("'{}' has shape {}, which does not fit tokens of size {}", c.input_name(down.weights), stored, size);
  const int64_t inner = weights / size;
  return {.experts = experts,
          .chosen = chosen,
          .activation = activation,
          .fusion = fusion,
          .up = checked_layer(c, 1, experts, checked_multiply(inner, fusion == Fusion::none ? 1 : 2), size),
          .down = checked_layer(c, 2, experts, size, inner),
          .linear = has_third_layer ? std::optional(checked_layer(c, 3, experts, inner, size)) : std::nullopt,
          // QMoE takes the softmax of the chosen logits alone, whatever the attribute says.
          .normalizes = c.flag_attr("normalize_routing_weights") || (is_quantized(c) && !c.has_input(kRouterWeights))};
}

}  // namespace twinrun::moe

namespace twinrun {

void add_moe_ops(OpRegistry& ops) {
  OpDef def{.name = "MoE",
            .inputs = {5, 8},
            .attributes =
                "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
                "swiglu_limit swiglu_limit_after_activation use_sparse_mixer",
            .types = {DType::f16, DType::bf16, DType::f32},
            .shape = moe::mixture_shape,
            .reference = moe::mixture_reference,
            .flops = moe::mixture_flops,
            .expand = moe::expand_mixture};
  add_microsoft_op(ops, def);
  def.name = "QMoE";
  def.inputs = {7, 21};
  def.attributes =
      "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits "
      "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights quant_type "
      "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked";
  add_microsoft_op(ops, def);
}

}  // namespace twinrun
