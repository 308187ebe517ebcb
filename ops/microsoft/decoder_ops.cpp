// GroupQueryAttention and RotaryEmbedding, of which ONNX Runtime's language models are built.
#include "ops/attention/attention.h"
#include "ops/attention/heads.h"
#include "ops/microsoft/microsoft.h"

namespace twinrun {
namespace {

// AppendToCache(fresh, starts, total, past) gives each sequence its first `starts[b]` entries of `past`, then those of
// `fresh`, then zeros. The result is as long as `past` or as `total`, whichever is more. `past` may be left out.
namespace cache {

enum Input : uint8_t { kFresh, kStarts, kTotal, kPast };

int64_t past_length(const ShapeContext& c) { return c.has_input(kPast) ? c.number(c.dim(kPast, 2)) : 0; }

void shape(ShapeContext& c) {
  c.require_same_type({kFresh, kPast});
  c.require_rank(kFresh, 4);
  Dims dims = c.dims(kFresh);
  dims[2] = Dim::symbol();
  c.set_dims(0, dims);
  c.require_dims(kPast, dims);
  c.require_dims(kStarts, {dims[0]});
  const int64_t total = c.int_scalar(kTotal), most = past_length(c) + c.number(c.dim(kFresh, 2));
  if (total < 0 || total > most) c.fail("the total length is {}, but there are {} past and new tokens", total, most);
  dims[2] = std::max(total, past_length(c));
  c.set_dims(0, dims);
}

void reference(ReferenceContext& c) {
  const Tensor& fresh = c.input(kFresh);
  Tensor& present = c.output();
  const int64_t heads = fresh.shape()[1], length = fresh.shape()[2], size = fresh.shape()[3];
  const int64_t past = past_length(c), total = c.int_scalar(kTotal);
  for (int64_t head = 0; head < fresh.shape()[0] * heads; ++head) {
    const int64_t start = get_int(c.input(kStarts), head / heads), first = head * present.shape()[2];
    if (start < 0 || start > past || start + length > total) {
      c.fail("{} new tokens cannot follow {} past ones: the past has room for {}, and the total length is {}", length,
             start, past, total);
    }
    if (start > 0) copy_elements(present, first * size, c.input(kPast), head * past * size, start * size);
    copy_elements(present, (first + start) * size, fresh, head * length * size, length * size);
  }
}

}  // namespace cache

namespace group_query {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotal,
  kCosines,
  kSines,
  kPositions,
  kScoreBias,
  kSinks,
  kKeyScale,
  kValueScale
};
enum ScoreOutput : uint8_t { kNone, kBeforeSoftmax, kAfterSoftmax };

void refuse_quantized_cache(const Expansion& e) {
  for (const char* attribute : {"k_quant_type", "v_quant_type"}) e.choice_attr(attribute, {"NONE"});
  require_default(e, "kv_cache_bit_width");
  require_absent(e, kKeyScale, "k_scale");
  require_absent(e, kValueScale, "v_scale");
}

/// Queries, keys and values of rank 4. They come apart, or one after the other in the features of the first input.
std::vector<Wire*> operands(Expansion& e) {
  const int64_t heads = head_count(e, "num_heads"), shared = head_count(e, "kv_num_heads");
  if (e.has_input(kKey)) {
    return {split_heads(e, e.input(kQuery), heads), split_heads(e, e.input(kKey), shared),
            split_heads(e, e.input(kValue), shared)};
  }
  return e.add_multiple("Split", {split_heads(e, e.input(kQuery), heads + 2 * shared), e.ints({heads, shared, shared})},
                        3, {{"axis", int64_t{1}}});
}

Wire* rotated(Expansion& e, Wire* x, Wire* positions) {
  const std::optional<int64_t> pairs = known_size(e, e.input(kCosines), 1);
  return e.add("RotaryEmbedding",
               {x, e.input(kCosines), e.input(kSines), e.has_input(kPositions) ? e.input(kPositions) : positions},
               {{"interleaved", e.int_attr("rotary_interleaved", 0)},
                {"rotary_embedding_dim", checked_multiply(2, pairs.value_or(0))}});
}

/// Which keys each query sees, as [batch, 1, queries, total].
Wire* visible_keys(Expansion& e, Wire* positions, Wire* total) {
  Wire *queries = unsqueeze(e, positions, {1, 3}), *keys = positions_below(e, total);
  Wire* visible = e.add("LessOrEqual", {keys, queries});
  const int64_t window = e.int_attr("local_window_size", -1);
  if (window < 0) return visible;
  return e.add("And", {visible, e.add("Greater", {keys, e.add("Sub", {queries, e.ints({window})})})});
}

/// Puts `value` in front of the rest, along one axis.
Wire* prepended(Expansion& e, Wire* value, Wire* x, int64_t axis) {
  Wire* shape =
      concat(e, {e.add("Shape", {x}, {{"end", axis}}), e.ints({1}), e.add("Shape", {x}, {{"start", axis + 1}})}, 0);
  return concat(e, {e.add("Expand", {value, shape}), x}, axis);
}

std::vector<Wire*> expand(Expansion& e) {
  refuse_quantized_cache(e);
  std::vector<Wire*> x = operands(e);
  Wire *length = size_of(e, x[0], 2), *total = cast(e, e.input(kTotal), DType::i64);
  // A prompt that is padded at its end has fewer tokens than `length`, and starts at 0 too.
  Wire* last = cast(e, e.add("Reshape", {e.input(kLastPositions), e.ints({-1})}), DType::i64);
  Wire* starts = e.add("Max", {e.add("Sub", {plus(e, last, e.ints({1})), length}), e.ints({0})});
  Wire* positions = plus(e, unsqueeze(e, starts, {1}), positions_below(e, length));
  if (e.flag_attr("do_rotary")) {
    for (int i : {kQuery, kKey}) x[i] = rotated(e, x[i], positions);
  }
  Wire* present_key = e.add("twinrun::AppendToCache", {x[kKey], starts, total, e.node().input(kPastKey)});
  Wire* present_value = e.add("twinrun::AppendToCache", {x[kValue], starts, total, e.node().input(kPastValue)});

  Wire *q = x[kQuery], *k = present_key, *v = present_value, *zero = e.scalar_like(q, 0);
  Wire* visible = visible_keys(e, positions, total);
  Wire* bias =
      e.add("Where", {visible, e.has_input(kScoreBias) ? e.input(kScoreBias) : zero, e.scalar_like(q, -kInfinity)});
  // A sink takes a share of each softmax and gives nothing back: it acts as one more key, whose value is zero.
  const bool has_sink = e.has_input(kSinks) || e.flag_attr("smooth_softmax");
  if (has_sink) {
    Wire* sinks = e.has_input(kSinks) ? unsqueeze(e, e.input(kSinks), {1, 2}) : zero;
    bias = prepended(e, sinks, e.add("Expand", {bias, e.ints({head_count(e, "num_heads"), 1, 1})}), 3);
    k = prepended(e, zero, k, 2);
    v = prepended(e, zero, v, 2);
  }

  const int64_t wanted = e.int_attr("qk_output", kNone);
  if (wanted < kNone || wanted > kAfterSoftmax) e.fail("qk_output is {}; expected 0, 1 or 2", wanted);
  Attributes attributes = attributes_named(e, e.float_attr("scale", 0) != 0 ? "scale softcap" : "softcap");
  attributes.emplace_back("qk_matmul_output_mode",
                          int64_t{wanted == kAfterSoftmax ? attention::kNormalized : attention::kMasked});
  const std::vector<Wire*> attended =
      e.add_multiple("Attention", {q, k, v, bias}, wanted == kNone ? 1 : 4, std::move(attributes));
  std::vector<Wire*> outputs{merge_heads(e, attended[attention::kResult]), present_key, present_value};
  if (wanted == kNone) return outputs;
  Wire* first = e.ints({has_sink ? 1 : 0});
  Wire* scores = e.add("Slice", {attended[attention::kScores], first, plus(e, first, total), e.ints({3})});
  outputs.push_back(e.add("Where", {visible, scores, zero}));
  return outputs;
}

}  // namespace group_query

std::vector<Wire*> expand_rotary(Expansion& e) {
  require_default(e, "is_packed_batching");
  if (e.float_attr("scale", 1) != 1) e.fail("scale = {} is not supported", e.float_attr("scale"));
  Wire *x = e.input(0), *positions = e.input(1), *cosines = e.input(2);
  const bool has_heads = x->type.rank() == 4;
  // Anything but a matrix of positions is the position of the first token.
  if (positions->type.rank() == 0 || positions->type.rank() == 1) {
    Wire* first = e.add("Reshape", {positions, e.ints({1, 1})});
    positions = plus(e, first, positions_below(e, size_of(e, x, has_heads ? 2 : 1)));
  }
  Attributes attributes = attributes_named(e, "interleaved rotary_embedding_dim");
  if (!has_heads) {
    int64_t heads = e.int_attr("num_heads", 0);
    if (e.int_attr("rotary_embedding_dim", 0) == 0) {
      // Whole heads turn, so the tables tell their size.
      const std::optional<int64_t> hidden = known_size(e, x, -1), pairs = known_size(e, cosines, -1);
      if (hidden && pairs > 0) heads = *hidden / 2 / *pairs;
    }
    attributes.emplace_back("num_heads", heads);
  }
  return {e.add("RotaryEmbedding", {x, cosines, e.input(3), positions}, std::move(attributes))};
}

}  // namespace

void add_decoder_ops(OpRegistry& ops) {
  ops.add({.name = "AppendToCache",
           .domain = kTwinrunDomain,
           .inputs = {3, 4},
           .types = kFloats,
           .shape = cache::shape,
           .reference = cache::reference});
  add_microsoft_op(ops,
                   {.name = "GroupQueryAttention",
                    .inputs = {7, 14},
                    .outputs = {1, 4},
                    .attributes = "do_rotary k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads "
                                  "qk_output rotary_interleaved scale smooth_softmax softcap v_quant_type",
                    .types = kFloats,
                    .expand = group_query::expand});
  add_microsoft_op(ops, {.name = "RotaryEmbedding",
                         .inputs = {4},
                         .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
                         .types = kFloats,
                         .expand = expand_rotary});
}

}  // namespace twinrun
