// GroupQueryAttention and RotaryEmbedding, of which ONNX Runtime's language models are built.
#include "ops/attention/attention.h"
#include "ops/attention/cache.h"
#include "ops/attention/heads.h"
#include "ops/microsoft/checks.h"
#include "ops/microsoft/microsoft.h"

namespace twinrun {
namespace {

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
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths
};
enum ScoreOutput : uint8_t { kNone, kBeforeSoftmax, kAfterSoftmax };

void refuse_unsupported(const Expansion& e) {
  for (const char* attribute : {"k_quant_type", "v_quant_type"}) e.choice_attr(attribute, {"NONE"});
  require_default(e, "kv_cache_bit_width");
  require_absent(e, kKeyScale, "k_scale");
  require_absent(e, kValueScale, "v_scale");
  require_absent(e, kQueryNorm, "q_norm_weight");
  require_absent(e, kKeyNorm, "k_norm_weight");
  require_absent(e, kQueryLengths, "query_seqlens");
  if (e.has_input(kPastKey) != e.has_input(kPastValue)) e.fail("past_key and past_value must be given together");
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

/// The position of the first of each sequence's last `count` tokens. A prompt that is padded at its end has fewer.
Wire* start_of_last(Expansion& e, Wire* count, Wire* last) {
  return e.add("Max", {e.add("Sub", {plus(e, last, e.ints({1})), count}), e.ints({0})});
}

/// Where the new keys go in the cache. A layer that shares another's cache has none.
Wire* key_starts(Expansion& e, Wire* q, Wire* k, Wire* last) {
  Wire *queries = size_of(e, q, 2), *keys = size_of(e, k, 2), *starts = start_of_last(e, keys, last);
  if (are_equally_long(q, k, 2)) return starts;
  return checked(e, starts, e.add("Or", {e.add("Equal", {keys, queries}), e.add("Equal", {keys, e.ints({0})})}),
                 "the new keys must be as many as the queries, or none");
}

/// On a first prompt only the first of the given positions counts, and every sequence's tokens follow on from it.
Wire* given_positions(Expansion& e, Wire* length, Wire* total) {
  Wire* given = with_length(e, e.input(kPositions), 2, length);
  Wire* consecutive = plus(e, slice(e, slice(e, given, 0, 0, 1), 1, 0, 1), positions_below(e, length));
  return e.add("Where", {e.add("Equal", {length, total}), consecutive, given});
}

/// The tables tell how many features at the front of each head turn.
Wire* rotated(Expansion& e, Wire* x, Wire* positions) {
  const std::optional<int64_t> pairs = known_size(e, e.input(kCosines), 1);
  const auto turned = [&](Wire* data) {
    return e.add("RotaryEmbedding", {data, e.input(kCosines), e.input(kSines), positions},
                 {{"interleaved", int64_t{binary_attr(e, "rotary_interleaved") ? 1 : 0}},
                  {"rotary_embedding_dim", checked_multiply(2, pairs.value_or(0))}});
  };
  if (pairs) return turned(x);
  Wire *count = e.add("Mul", {size_of(e, e.input(kCosines), 1), e.ints({2})}), *axis = e.ints({3});
  Wire* front = turned(e.add("Slice", {x, e.ints({0}), count, axis}));
  Wire* rest = e.add("Slice", {x, count, e.ints({kToTheEnd}), axis});
  return reshape(e, concat(e, {front, rest}, 3), {e.add("Shape", {x})});
}

/// `last` is each sequence's last real token.
cache::KeyRanges visible_keys(Expansion& e, Wire* positions, Wire* last) {
  const int64_t window = e.int_attr("local_window_size", -1);
  last = unsqueeze(e, last, {1});
  if (!binary_attr(e, "causal", true)) {
    if (window != -1) e.fail("local_window_size = {} needs causal = 1", window);
    return {plus(e, last, e.ints({1})), nullptr};
  }
  return {plus(e, e.add("Min", {positions, last}), e.ints({1})),
          window < 0 ? nullptr : e.add("Sub", {positions, e.ints({window - 1})})};
}

/// A cache of a fixed length, which holds the last `local_window_size` tokens or more. Once it is full, it drops all
/// that it can at once.
class WindowedCache {
 public:
  WindowedCache(Expansion& e, Wire* starts, Wire* last)
      : e_(&e), window_(e.int_attr("local_window_size", -1)), capacity_(size_of(e, e.input(kPastKey), 2)) {
    if (window_ < 1) e.fail("sliding_window_cache = 1 needs a positive local_window_size");
    capacity_ = checked(e, capacity_, e.add("GreaterOrEqual", {capacity_, e.ints({window_})}),
                        "with sliding_window_cache = 1, the past must be at least local_window_size long");
    Wire* total = plus(e, last, e.ints({1}));
    dropped_before = dropped_of(starts);
    Wire* dropped_after = dropped_of(total);
    dropped_now_ = e.add("Sub", {dropped_after, dropped_before});
    kept_ = e.add("Sub", {total, dropped_after});
  }

  /// The cache with the new tokens behind it, and none dropped yet.
  Wire* extended(Wire* fresh, Wire* starts, Input past) const {
    Expansion& e = *e_;
    return e.add(
        "twinrun::AppendToCache",
        {fresh, e.add("Sub", {starts, dropped_before}), plus(e, capacity_, size_of(e, fresh, 2)), e.input(past)},
        {{"least_length", window_}});
  }

  Wire* present(Wire* extended) const {
    return e_->add("twinrun::CutFromCache", {extended, dropped_now_, kept_, size_of(*e_, e_->input(kPastKey), 2)});
  }

  /// For each sequence, the tokens that lie before the past.
  Wire* dropped_before;

 private:
  Wire* dropped_of(Wire* tokens) const {
    Expansion& e = *e_;
    Wire* stride = e.add("Sub", {capacity_, e.ints({window_ - 1})});
    Wire* beyond = e.add("Max", {e.add("Sub", {tokens, e.ints({window_})}), e.ints({0})});
    return e.add("Mul", {e.add("Div", {beyond, stride}), stride});
  }

  Expansion* e_;
  int64_t window_;
  Wire *capacity_, *dropped_now_, *kept_;
};

/// Puts `value` in front of the rest, along one axis.
Wire* prepended(Expansion& e, Wire* value, Wire* x, int64_t axis) {
  Wire* shape =
      concat(e, {e.add("Shape", {x}, {{"end", axis}}), e.ints({1}), e.add("Shape", {x}, {{"start", axis + 1}})}, 0);
  return concat(e, {e.add("Expand", {value, shape}), x}, axis);
}

/// The result with its heads apart, and then the scores if those are wanted.
std::vector<Wire*> attend(Expansion& e, Wire* q, Wire* k, Wire* v, const cache::KeyRanges& ranges, Wire* total) {
  const int64_t wanted = e.int_attr("qk_output", kNone);
  if (wanted < kNone || wanted > kAfterSoftmax) e.fail("qk_output is {}; expected 0, 1 or 2", wanted);
  Attributes attributes = attributes_named(e, e.float_attr("scale", 0) != 0 ? "scale softcap" : "softcap");
  // The default of smooth_softmax is -1, and ONNX Runtime's optimizer writes it out.
  const bool has_sink =
      e.has_input(kSinks) || (e.int_attr("smooth_softmax", -1) != -1 && binary_attr(e, "smooth_softmax"));
  const bool is_plain = !has_sink && !e.has_input(kScoreBias) && wanted == kNone;
  Wire* length = is_plain ? size_of(e, k, 2) : e.add("Reshape", {total, e.ints({1})});
  Wire* visible = e.add("twinrun::KeyMask", {length, ranges.ends, ranges.firsts});
  k = e.add("twinrun::SeenKeys", {k, ranges.ends, ranges.firsts}, {{"repeats_first", int64_t{1}}});
  v = e.add("twinrun::SeenKeys", {v, ranges.ends, ranges.firsts});
  if (is_plain) return {e.add("Attention", {q, k, v, visible}, std::move(attributes))};

  Wire* zero = e.scalar_like(q, 0);
  Wire* bias =
      e.add("Where", {visible, e.has_input(kScoreBias) ? e.input(kScoreBias) : zero, e.scalar_like(q, -kInfinity)});
  // A sink takes a share of each softmax and gives nothing back: it acts as one more key, whose value is zero.
  if (has_sink) {
    Wire* sinks = e.has_input(kSinks) ? unsqueeze(e, e.input(kSinks), {1, 2}) : zero;
    bias = prepended(e, sinks, e.add("Expand", {bias, e.ints({head_count(e, "num_heads"), 1, 1})}), 3);
    k = prepended(e, zero, k, 2);
    v = prepended(e, zero, v, 2);
  }
  attributes.emplace_back("qk_matmul_output_mode",
                          int64_t{wanted == kAfterSoftmax ? attention::kNormalized : attention::kMasked});
  const std::vector<Wire*> attended =
      e.add_multiple("Attention", {q, k, v, bias}, wanted == kNone ? 1 : 4, std::move(attributes));
  if (wanted == kNone) return {attended[attention::kResult]};
  Wire* first = e.ints({has_sink ? 1 : 0});
  Wire* scores = e.add("Slice", {attended[attention::kScores], first, plus(e, first, total), e.ints({3})});
  return {attended[attention::kResult], e.add("Where", {visible, scores, zero})};
}

std::vector<Wire*> expand(Expansion& e) {
  refuse_unsupported(e);
  std::vector<Wire*> x = operands(e);
  Wire *length = size_of(e, x[0], 2), *total = cast(e, e.input(kTotal), DType::i64);
  Wire* last = cast(e, e.add("Reshape", {e.input(kLastPositions), e.ints({-1})}), DType::i64);
  Wire* starts = key_starts(e, x[kQuery], x[kKey], last);
  Wire* positions = plus(e, unsqueeze(e, start_of_last(e, length, last), {1}), positions_below(e, length));
  if (binary_attr(e, "do_rotary")) {
    Wire* angles = e.has_input(kPositions) ? given_positions(e, length, total) : positions;
    x[kQuery] = rotated(e, x[kQuery], angles);
    if (!are_equally_long(x[kQuery], x[kKey], 2))
      angles = e.add("Slice", {angles, e.ints({0}), size_of(e, x[kKey], 2), e.ints({1})});
    x[kKey] = rotated(e, x[kKey], angles);
  }

  std::optional<WindowedCache> windowed;
  if (binary_attr(e, "sliding_window_cache")) {
    require_absent(e, kScoreBias, "attention_bias beside sliding_window_cache");
    require_default(e, "qk_output");
    windowed.emplace(e, starts, last);
    positions = e.add("Sub", {positions, unsqueeze(e, windowed->dropped_before, {1})});
    last = e.add("Sub", {last, windowed->dropped_before});
  }
  const auto extended = [&](Input fresh, Input past) {
    return windowed ? windowed->extended(x[fresh], starts, past)
                    : e.add("twinrun::AppendToCache", {x[fresh], starts, total, e.node().input(past)});
  };
  Wire *k = extended(kKey, kPastKey), *v = extended(kValue, kPastValue);
  const std::vector<Wire*> attended =
      attend(e, x[kQuery], k, v, visible_keys(e, positions, last), windowed ? size_of(e, k, 2) : total);
  return {merge_heads(e, attended[0]), windowed ? windowed->present(k) : k, windowed ? windowed->present(v) : v,
          attended.size() > 1 ? attended[1] : nullptr};
}

}  // namespace group_query

std::vector<Wire*> expand_rotary(Expansion& e) {
  require_default(e, "is_packed_batching");
  if (e.float_attr("scale", 1) != 1) e.fail("scale = {} is not supported", e.float_attr("scale"));
  Wire *x = e.input(0), *positions = e.input(1), *cosines = e.input(2), *length = size_of(e, x, -2);
  // Anything but a matrix of positions is the position of the first token.
  if (positions->type.rank() == 0 || positions->type.rank() == 1) {
    positions = plus(e, e.add("Reshape", {positions, e.ints({1, 1})}), positions_below(e, length));
  } else {
    positions = with_length(e, positions, 2, length);
  }
  Attributes attributes = attributes_named(e, "interleaved rotary_embedding_dim");
  const auto turned = [&](Wire* data) {
    return e.add("RotaryEmbedding", {data, cosines, e.input(3), positions}, attributes);
  };
  if (x->type.rank() == 4) return {turned(x)};
  if (e.int_attr("num_heads", 0) != 0 || e.int_attr("rotary_embedding_dim", 0) != 0) {
    attributes.emplace_back("num_heads", head_count(e, "num_heads"));
    return {turned(x)};
  }
  // Whole heads turn, so the tables tell their size.
  const std::optional<int64_t> hidden = known_size(e, x, -1), pairs = known_size(e, cosines, -1);
  if (hidden && pairs > 0) {
    const int64_t size = checked_multiply(2, *pairs);
    if (*hidden % size != 0) e.fail("{} features do not make heads of size {}", *hidden, size);
    attributes.emplace_back("num_heads", *hidden / size);
    return {turned(x)};
  }
  expect_rank(e, x, 3);
  Wire* size = e.add("Mul", {size_of(e, cosines, -1), e.ints({2})});
  Wire* apart = reshape(e, x, {size_of(e, x, 0), length, e.add("Div", {size_of(e, x, -1), size}), size});
  return {reshape(e, merge_heads(e, turned(transpose(e, apart, {0, 2, 1, 3}))), {e.add("Shape", {x})})};
}

}  // namespace

void add_decoder_ops(OpRegistry& ops) {
  add_microsoft_op(ops,
                   {.name = "GroupQueryAttention",
                    .inputs = {7, 17},
                    .outputs = {1, 4},
                    .attributes = "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
                                  "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output "
                                  "rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type",
                    .types = kFloats,
                    .expand = group_query::expand});
  add_microsoft_op(ops, {.name = "RotaryEmbedding",
                         .inputs = {4},
                         .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
                         .types = kFloats,
                         .expand = expand_rotary});
}

}  // namespace twinrun
