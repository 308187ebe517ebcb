// Attention, QAttention and MultiHeadAttention, which share their kinds of mask.
#include "ops/attention/attention.h"
#include "ops/attention/heads.h"
#include "ops/microsoft/checks.h"
#include "ops/microsoft/microsoft.h"
#include "ops/quantization/quantize.h"

namespace twinrun {
namespace {

// KeyPaddingBias(mask, [batch, queries, keys]) turns a mask of any kind into a term for the scores:
//   [batch]                  the number of keys of each sequence
//   [2 × batch]              where the keys of each sequence end, and then where they start
//   [3 × batch + 2]          the numbers of keys, and then offsets that only packed batches need
//   [batch, keys]            positive for a key that counts
//   [batch, queries, keys]   the same for each query

void padding_bias_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(DType::f32, unknown_dims(4)));
  c.require_dims(1, {3});
  c.require_rank(0, 1, 3);
  const Dims sizes = c.sizes(1);
  c.set_dims(0, {sizes[0], 1, c.rank(0) == 3 ? sizes[1] : 1, sizes[2]});
  if (c.rank(0) > 1) return c.require_broadcasts_to(0, c.rank(0) == 3 ? sizes : Dims{sizes[0], sizes[2]});
  const int64_t batch = c.number(sizes[0]), length = c.shape(0)[0];
  if (length != batch && length != 2 * batch && length != 3 * batch + 2) {
    c.fail("the mask '{}' has {} elements, which does not fit a batch of {}", c.input_name(0), length, batch);
  }
}

void padding_bias_reference(ReferenceContext& c) {
  const Shape shape = c.output_shape();
  const int64_t batch = shape[0], keys = shape[3];
  const auto hidden = static_cast<float>(c.float_attr("mask_filter_value", -10000));
  const std::span<float> bias = c.output().values<float>();
  if (c.rank(0) > 1) {
    const Tensor mask = broadcast_to(c.input(0), c.rank(0) == 3 ? Shape{batch, shape[2], keys} : Shape{batch, keys});
    for (int64_t i = 0; i < mask.size(); ++i) bias[i] = get_int(mask, i) > 0 ? 0 : hidden;
    return;
  }
  const std::vector<int64_t> bounds = c.ints(0);
  for (int64_t row = 0; row < batch; ++row) {
    const int64_t start = std::ssize(bounds) == 2 * batch ? bounds[batch + row] : 0;
    for (int64_t key = 0; key < keys; ++key) bias[row * keys + key] = key >= start && key < bounds[row] ? 0 : hidden;
  }
}

/// The first three have rank 4. The others may be null.
struct Operands {
  Wire *query, *key, *value, *mask, *bias, *past_key, *past_value;
};

/// Which keys each query of a unidirectional node sees, as [queries, past and new keys].
Wire* earlier_keys(Expansion& e, const Operands& x) {
  Wire *queries = size_of(e, x.query, 2), *fresh = size_of(e, x.key, 2);
  Wire* past = x.past_key != nullptr ? size_of(e, x.past_key, 2) : nullptr;
  // A single query is the newest token. With more, ONNX Runtime shows the last one all keys and the first only one.
  Wire* is_single = e.add("LessOrEqual", {queries, e.ints({1})});
  Wire* keys = plus(e, fresh, past);
  Wire* positions = e.add("Where", {is_single, keys, plus(e, positions_below(e, queries), past)});
  return checked(e, e.add("LessOrEqual", {positions_below(e, keys), unsqueeze(e, positions, {1})}),
                 e.add("Or", {is_single, e.add("LessOrEqual", {fresh, queries})}),
                 "unidirectional = 1 has no one meaning for several queries that are fewer than the new keys");
}

/// The first `count` outputs of the standard's Attention, with the heads of the result merged.
std::vector<Wire*> attend(Expansion& e, const Operands& x, int count) {
  Wire* keys = plus(e, size_of(e, x.key, 2), x.past_key != nullptr ? size_of(e, x.past_key, 2) : nullptr);
  Wire* bias = x.bias != nullptr ? with_length(e, x.bias, 4, keys) : nullptr;
  if (x.mask != nullptr) {
    Wire* sizes = concat(e, {size_of(e, x.query, 0), size_of(e, x.query, 2), keys}, 0);
    Wire* padding = e.add("twinrun::KeyPaddingBias", {x.mask, sizes}, attributes_named(e, "mask_filter_value"));
    bias = plus(e, padding, bias != nullptr ? cast(e, bias, DType::f32) : nullptr);
  }
  const bool is_causal = binary_attr(e, "unidirectional"), gives_scores = count > attention::kScores;
  Wire* visible = is_causal && (gives_scores || !are_equally_long(x.query, x.key, 2)) ? earlier_keys(e, x) : nullptr;
  if (visible != nullptr) {
    if (bias == nullptr) bias = e.scalar_like(x.query, 0);
    bias = e.add("Where", {visible, bias, e.scalar_like(bias, -kInfinity)});
  }
  Attributes attributes{{"is_causal", int64_t{is_causal && visible == nullptr ? 1 : 0}},
                        {"qk_matmul_output_mode", int64_t{attention::kMasked}}};
  if (e.float_attr("scale", 0) != 0) attributes.emplace_back("scale", e.float_attr("scale"));
  std::vector<Wire*> outputs = e.add_multiple("Attention", {x.query, x.key, x.value, bias, x.past_key, x.past_value},
                                              count, std::move(attributes));
  outputs[0] = merge_heads(e, outputs[0]);
  if (is_causal && gives_scores) {
    Wire*& scores = outputs[attention::kScores];
    scores = e.add("Where", {visible, scores, e.scalar_like(scores, std::numeric_limits<float>::lowest())});
  }
  return outputs;
}

/// Splits the last axis into the parts for queries, keys and values, of the given sizes or else equal.
std::vector<Wire*> split_in_three(Expansion& e, Wire* x, Wire* sizes) {
  return e.add_multiple("Split", {x, sizes}, 3, {{"axis", int64_t{-1}}});
}

/// Self-attention over projections of rank 3, with keys and values stacked in one past and one present.
std::vector<Wire*> attend_to_self(Expansion& e, const std::vector<Wire*>& projections, Wire* mask, Wire* bias,
                                  Wire* past) {
  require_default(e, "do_rotary");
  require_default(e, "past_present_share_buffer");
  const auto heads = [&](int part) { return split_heads(e, projections[part], head_count(e, "num_heads")); };
  Operands x{heads(0), heads(1), heads(2), mask, bias};
  if (past != nullptr) {
    expect_rank(e, past, 5);
    x.past_key = pick(e, past, 0, 0);
    x.past_value = pick(e, past, 0, 1);
  }
  if (!e.has_output(1)) return attend(e, x, 1);
  const std::vector<Wire*> outputs = attend(e, x, 3);
  return {outputs[0], concat(e, {unsqueeze(e, outputs[1], {0}), unsqueeze(e, outputs[2], {0})}, 0)};
}

std::vector<Wire*> expand_attention(Expansion& e) {
  enum Input : uint8_t { kData, kWeights, kBias, kMask, kPast, kScoreBias, kPastLength };
  require_absent(e, kPastLength, "past_sequence_length");
  const std::vector<int64_t>& hidden = e.ints_attr("qkv_hidden_sizes");
  Wire* sizes = hidden.empty() ? nullptr : e.ints(hidden);
  // Splitting the weights is done once, where splitting the result would be done in every run.
  std::vector<Wire*> projections = split_in_three(e, e.input(kWeights), sizes);
  const std::vector<Wire*> biases =
      e.has_input(kBias) ? split_in_three(e, e.input(kBias), sizes) : std::vector<Wire*>(3);
  for (int i = 0; i < 3; ++i) projections[i] = plus(e, e.add("MatMul", {e.input(kData), projections[i]}), biases[i]);
  return attend_to_self(e, projections, e.node().input(kMask), e.node().input(kScoreBias), e.node().input(kPast));
}

std::vector<Wire*> expand_quantized_attention(Expansion& e) {
  enum Input : uint8_t { kData, kWeights, kBias, kDataScale, kWeightScale, kMask, kDataZero, kWeightZero, kPast };
  Wire* projected = e.add("com.microsoft::MatMulIntegerToFloat",
                          {e.input(kData), e.input(kWeights), e.input(kDataScale), e.input(kWeightScale),
                           e.node().input(kDataZero), e.node().input(kWeightZero), e.input(kBias)});
  return attend_to_self(e, split_in_three(e, projected, nullptr), e.node().input(kMask), nullptr,
                        e.node().input(kPast));
}

std::vector<Wire*> expand_multi_head(Expansion& e) {
  enum Input : uint8_t { kQuery, kKey, kValue, kBias, kMask, kScoreBias, kPastKey, kPastValue, kPastLength, kBeams };
  require_absent(e, kPastLength, "past_sequence_length");
  require_absent(e, kBeams, "cache_indirection");
  // An input that holds several operands has the shape [batch, length, heads, operands, head size].
  const auto unpacked = [&](Input input, int index) {
    expect_rank(e, e.input(input), 5);
    return merge_heads(e, transpose(e, pick(e, e.input(input), 3, index), {0, 2, 1, 3}));
  };
  std::vector<Wire*> parts;
  if (!e.has_input(kKey)) {
    parts = {unpacked(kQuery, 0), unpacked(kQuery, 1), unpacked(kQuery, 2)};
  } else if (!e.has_input(kValue)) {
    parts = {e.input(kQuery), unpacked(kKey, 0), unpacked(kKey, 1)};
  } else {
    parts = {e.input(kQuery), e.input(kKey), e.input(kValue)};
  }

  std::vector<Wire*> biases(3);
  if (Wire* bias = e.node().input(kBias)) {
    Wire* hidden = size_of(e, parts[0], 2);
    Wire* rest = e.add("Sub", {size_of(e, bias, 0), plus(e, hidden, hidden)});
    biases = split_in_three(e, bias, concat(e, {hidden, hidden, rest}, 0));
  }
  for (int i = 0; i < 3; ++i) {
    // Keys and values of rank 4 come from an earlier step's present, which has had its bias.
    if (i > 0 && parts[i]->type.rank() == 4) continue;
    parts[i] = split_heads(e, plus(e, parts[i], biases[i]), head_count(e, "num_heads"));
  }
  const Node& node = e.node();
  return attend(e,
                {parts[0], parts[1], parts[2], node.input(kMask), node.input(kScoreBias), node.input(kPastKey),
                 node.input(kPastValue)},
                static_cast<int>(node.outputs.size()));
}

}  // namespace

void add_multi_head_ops(OpRegistry& ops) {
  ops.add({.name = "KeyPaddingBias",
           .domain = kTwinrunDomain,
           .inputs = {2},
           .attributes = "mask_filter_value",
           .types = kIndices,
           .shape = padding_bias_shape,
           .reference = padding_bias_reference});
  add_microsoft_op(ops, {.name = "Attention",
                         .inputs = {2, 7},
                         .outputs = {1, 2},
                         .attributes = "do_rotary mask_filter_value num_heads past_present_share_buffer "
                                       "qkv_hidden_sizes rotary_embedding_dim scale unidirectional",
                         .types = kFloats,
                         .expand = expand_attention});
  add_microsoft_op(
      ops, {.name = "QAttention",
            .inputs = {5, 9},
            .outputs = {1, 2},
            .attributes = "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
            .types = kBytes,
            .expand = expand_quantized_attention});
  add_microsoft_op(ops, {.name = "MultiHeadAttention",
                         .inputs = {1, 10},
                         .outputs = {1, 4},
                         .attributes = "mask_filter_value num_heads scale unidirectional",
                         .types = kFloats,
                         .expand = expand_multi_head});
}

}  // namespace twinrun
