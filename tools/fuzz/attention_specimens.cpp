// The attention operators and rotary embeddings, of the standard and of ONNX Runtime.
#include <algorithm>

#include "runtime/core/elements.h"
#include "tools/fuzz/specimens.h"

namespace twinrun::fuzzing {
namespace {

/// The rows in a table of cosines or sines.
constexpr int64_t kPositions = 24;

struct Sizes {
  explicit Sizes(Dice& d)
      : batch(d.between(1, 3)),
        heads(d.between(1, 3)),
        queries(d.pick({1, 1, 2, 3, 5})),
        keys(queries),
        head_size(d.pick({4, 8})),
        value_size(head_size) {}

  int64_t total() const { return past + keys; }

  int64_t batch, heads, queries, keys, head_size, value_size, past = 0;
};

DType real_type(Dice& d) { return d.chance(0.85) ? DType::f32 : DType::f16; }

Tensor score_bias(Dice& d, const Sizes& n, DType dtype) {
  return reals(d, {d.pick({int64_t{1}, n.batch}), d.pick({int64_t{1}, n.heads}), n.queries, n.total()}, dtype);
}

Tensor positions(Dice& d, const Shape& shape) {
  constexpr int64_t kLast = kPositions / 2;
  return d.uniform_tensor(DType::i64, shape, 0, kLast);
}

void standard_attention(Dice& d, Specimen& s) {
  Sizes n(d);
  const DType dtype = real_type(d);
  const int64_t key_heads = n.heads;
  n.heads *= d.pick({1, 1, 2, 3});
  n.keys = d.chance(0.4) ? n.queries : d.between(1, 6);
  n.value_size = d.pick({n.head_size, int64_t{3}});
  s.opset = d.pick({23, 24, 24, 25});
  const bool has_heads = d.chance(0.5), has_past = d.chance(0.4);
  const bool has_counts = s.opset >= 24 && !has_past && d.chance(0.5);
  if (has_past) n.past = d.between(0, 4);
  const auto operand = [&](int64_t heads, int64_t length, int64_t size) {
    return reals(d, has_heads ? Shape{n.batch, heads, length, size} : Shape{n.batch, length, heads * size}, dtype);
  };
  Shape mask = score_bias(d, n, dtype).shape();
  mask.erase(mask.begin(), mask.begin() + d.between(0, 2));
  s.inputs = {operand(n.heads, n.queries, n.head_size),
              operand(key_heads, n.keys, n.head_size),
              operand(key_heads, n.keys, n.value_size),
              at_times(d, d.chance(0.5) ? reals(d, mask, dtype) : d.uniform_tensor(DType::boolean, mask, 0, 1)),
              given_if(has_past, reals(d, {n.batch, key_heads, n.past, n.head_size}, dtype)),
              given_if(has_past, reals(d, {n.batch, key_heads, n.past, n.value_size}, dtype))};
  if (has_counts) s.inputs.emplace_back(d.uniform_tensor(DType::i64, {n.batch}, 0, static_cast<double>(n.keys)));
  if (!has_heads) s.attributes = {{"q_num_heads", n.heads}, {"kv_num_heads", key_heads}};
  // After a past, ONNX Runtime shows a single query all the new keys. The standard shows it one.
  const bool is_causal = !(n.past > 0 && n.queries == 1 && n.keys > 1) && s.draw_flag(d, "is_causal");
  s.set_at_times(d, "scale", 0.7);
  s.set_at_times(d, "softcap", d.pick({0.0, 0.8}));
  if (s.opset >= 25) s.set_at_times(d, "left_window_size", d.between(-1, 3));
  if (s.opset >= 25 && !is_causal) s.set_at_times(d, "right_window_size", d.between(-1, 2));
  s.outputs.assign(has_past ? 3 : 1, dtype);
  if (d.chance(0.7)) return;
  s.outputs.resize(3, DType::undefined);
  s.outputs.push_back(dtype);
  s.set_at_times(d, "qk_matmul_output_mode", d.between(0, 3));
  s.peer_masks_with_lowest = true;
}

/// Returns the number of pairs that turn.
int64_t draw_rotary(Dice& d, Specimen& s, const Sizes& n, bool needs_head_count) {
  const DType dtype = s.outputs[0] = real_type(d);
  const bool has_heads = d.chance(0.5);
  s.inputs = {reals(
      d, has_heads ? Shape{n.batch, n.heads, n.queries, n.head_size} : Shape{n.batch, n.queries, n.heads * n.head_size},
      dtype)};
  s.draw_flag(d, "interleaved");
  const int64_t turned = d.chance(0.5) ? 2 * d.between(1, n.head_size / 2) : 0;
  if (turned != 0) s.set("rotary_embedding_dim", turned);
  if (turned != 0 || (needs_head_count && !has_heads) || d.chance(0.5)) s.set("num_heads", n.heads);
  return (turned != 0 ? turned : n.head_size) / 2;
}

void standard_rotary(Dice& d, Specimen& s) {
  const Sizes n(d);
  s.opset = 23;
  const int64_t pairs = draw_rotary(d, s, n, /*needs_head_count=*/true);
  const bool has_positions = d.chance(0.6);
  const Shape table = has_positions ? Shape{kPositions, pairs} : Shape{n.batch, n.queries, pairs};
  s.inputs.insert(s.inputs.end(), {reals(d, table, s.outputs[0]), reals(d, table, s.outputs[0]),
                                   given_if(has_positions, positions(d, {n.batch, n.queries}))});
}

void microsoft_rotary(Dice& d, Specimen& s) {
  const Sizes n(d);
  const Shape table{kPositions, draw_rotary(d, s, n, /*needs_head_count=*/false)};
  s.inputs.insert(s.inputs.end(), {positions(d, d.pick<Shape>({{}, {1}, {n.batch, n.queries}, {n.batch, n.queries}})),
                                   reals(d, table, s.outputs[0]), reals(d, table, s.outputs[0])});
}

/// Draws the attributes that Attention, QAttention and MultiHeadAttention share, and returns a mask of any kind.
Operand draw_masking(Dice& d, Specimen& s, const Sizes& n) {
  s.set("num_heads", n.heads);
  s.set_at_times(d, "scale", d.pick({0.0, 0.7}));
  // Runtimes read the attribute in different ways for several queries that are fewer than the keys.
  if (n.queries == 1 || n.queries >= n.keys) s.draw_flag(d, "unidirectional");
  // In a row that is hidden whole, the default of -10000 would leave the scores only three digits.
  const bool may_hide_all = s.set_at_times(d, "mask_filter_value", -3.0);
  if (d.chance(0.3)) return std::nullopt;
  if (d.chance(0.5)) {
    std::vector<int64_t> bounds = d.numbers(n.batch, may_hide_all ? 0 : 1, n.total());
    const int64_t length = d.pick({n.batch, n.batch, 2 * n.batch, 3 * n.batch + 2});
    while (std::ssize(bounds) < length)
      bounds.push_back(may_hide_all ? d.between(0, bounds[bounds.size() - n.batch]) : 0);
    return tensor_from_ints(DType::i32, {length}, bounds);
  }
  Tensor mask =
      d.uniform_tensor(DType::i32, d.pick<Shape>({{n.batch, n.total()}, {n.batch, n.queries, n.total()}}), 0, 1);
  for (int64_t first = 0; !may_hide_all && first < mask.size(); first += n.total()) set_int(mask, first, 1);
  return mask;
}

/// Keys and values in one tensor, or none.
Operand draw_stacked_past(Dice& d, Specimen& s, Sizes& n) {
  const bool has_past = d.chance(0.5);
  if (has_past) n.past = d.between(0, 4);
  if (has_past || d.chance(0.3)) s.outputs.push_back(DType::f32);
  return given_if(has_past, reals(d, {2, n.batch, n.heads, n.past, n.head_size}));
}

void self_attention(Dice& d, Specimen& s) {
  Sizes n(d);
  const int64_t features = d.between(1, 6), hidden = n.heads * n.head_size;
  Operand past;
  if (d.chance(0.3)) {
    n.value_size = d.between(1, 6);
    s.set("qkv_hidden_sizes", Shape{hidden, hidden, n.heads * n.value_size});
  } else {
    past = draw_stacked_past(d, s, n);
  }
  const int64_t columns = 2 * hidden + n.heads * n.value_size;
  s.inputs = {reals(d, {n.batch, n.queries, features}),
              reals(d, {features, columns}),
              reals(d, {columns}),
              draw_masking(d, s, n),
              past,
              given_if(!past && d.chance(0.5), score_bias(d, n, DType::f32))};
}

void quantized_attention(Dice& d, Specimen& s) {
  Sizes n(d);
  const Operand past = draw_stacked_past(d, s, n);
  const int64_t features = d.between(1, 6), columns = 3 * n.heads * n.head_size;
  const DType weights = byte_type(d);
  const Shape per_column = d.pick<Shape>({{}, {columns}});
  s.inputs = {bytes(d, DType::u8, {n.batch, n.queries, features}),
              weight_bytes(d, weights, {features, columns}),
              reals(d, {columns}),
              scales(d, 0.004),
              scales(d, 0.005, per_column),
              draw_masking(d, s, n),
              at_times(d, bytes(d, DType::u8)),
              at_times(d, weight_bytes(d, weights, per_column)),
              past};
}

void multi_head_attention(Dice& d, Specimen& s) {
  Sizes n(d);
  if (d.chance(0.5)) n.keys = d.between(1, 6);
  const bool has_heads = d.chance(0.2), has_past = !has_heads && d.chance(0.4);
  if (has_past) n.past = d.between(0, 4);
  // ONNX Runtime may crash on values of size 1.
  if (!has_past && !has_heads && d.chance(0.3)) n.value_size = d.between(2, 6);
  const auto operand = [&](int64_t size) {
    return reals(d, has_heads ? Shape{n.batch, n.heads, n.keys, size} : Shape{n.batch, n.keys, n.heads * size});
  };
  const Shape past{n.batch, n.heads, n.past, n.head_size};
  s.inputs = {reals(d, {n.batch, n.queries, n.heads * n.head_size}),
              operand(n.head_size),
              operand(n.value_size),
              at_times(d, reals(d, {n.heads * (2 * n.head_size + n.value_size)})),
              draw_masking(d, s, n),
              at_times(d, score_bias(d, n, DType::f32)),
              given_if(has_past, reals(d, past)),
              given_if(has_past, reals(d, past))};
  // ONNX Runtime reads a past only if it is asked for the present.
  s.outputs.assign(has_past ? d.pick({3, 4}) : d.pick({1, 1, 3, 4}), DType::f32);
}

void draw_group_query_attributes(Dice& d, Specimen& s) {
  s.set_at_times(d, "scale", d.pick({0.0, 0.7}));
  s.set_at_times(d, "softcap", d.pick({0.0, 0.8}));
  s.set_at_times(d, "smooth_softmax", d.between(-1, 1));
  const int64_t is_causal = d.flag(0.8);
  if (is_causal == 0 || d.chance(0.2)) s.set("causal", is_causal);
  if (is_causal != 0) s.set_at_times(d, "local_window_size", d.pick({-1, 1, 2, 4}));
  if (d.chance(0.8)) return;
  s.set("qk_output", d.between(1, 2));
  s.outputs.push_back(s.outputs[0]);
}

/// A first prompt, which may be padded; a later chunk of one sequence; or one token for each of several.
void group_query_attention(Dice& d, Specimen& s) {
  Sizes n(d);
  const DType dtype = real_type(d);
  const int64_t key_heads = n.heads;
  n.heads *= d.between(1, 3);
  n.head_size = d.pick({16, 32});
  if (d.chance(0.6)) n.past = d.between(1, 5);
  if (n.past > 0 && n.queries > 1) n.batch = 1;
  const int64_t total = n.total();
  const bool is_ragged = d.chance(0.5);
  std::vector<int64_t> last = d.numbers(n.batch, is_ragged ? 0 : total - 1, total - 1);
  last[d.between(0, n.batch - 1)] = total - 1;
  // The cache grows, or has room for all tokens, or is another layer's and holds them already.
  const bool is_shared = d.chance(0.15), is_packed = !is_shared && d.chance(0.3);
  const int64_t room = is_shared || d.chance(0.4) ? total + d.between(0, 2) : n.past;
  const bool has_past = room > 0 || d.chance(0.5), turns = s.draw_flag(d, "do_rotary");
  const Shape fresh{n.batch, is_shared ? 0 : n.keys, key_heads * n.head_size};
  const Shape past{n.batch, key_heads, room, n.head_size}, table{kPositions, d.pick({int64_t{8}, n.head_size / 2})};
  s.inputs = {reals(d, {n.batch, n.queries, (n.heads + (is_packed ? 2 * key_heads : 0)) * n.head_size}, dtype),
              given_if(!is_packed, reals(d, fresh, dtype)),
              given_if(!is_packed, reals(d, fresh, dtype)),
              given_if(has_past, reals(d, past, dtype)),
              given_if(has_past, reals(d, past, dtype)),
              tensor_from_ints(DType::i32, {n.batch}, last),
              tensor_from_ints(DType::i32, {}, {total}),
              given_if(turns, reals(d, table, dtype)),
              given_if(turns, reals(d, table, dtype)),
              given_if(turns && d.chance(0.5), positions(d, {n.batch, n.queries})),
              given_if(d.chance(0.3), score_bias(d, n, dtype)),
              given_if(d.chance(0.2), reals(d, {n.heads}, dtype))};
  s.set("num_heads", n.heads);
  s.set("kv_num_heads", key_heads);
  if (turns) s.draw_flag(d, "rotary_interleaved");
  s.outputs.assign(3, dtype);
  draw_group_query_attributes(d, s);
  // ONNX Runtime's own kernels disagree on the window of a prompt's padding.
  if (is_ragged && n.queries > 1) s.attributes.erase("local_window_size");
}

}  // namespace

std::vector<SpecimenKind> attention_specimens() {
  std::vector<SpecimenKind> kinds{{"RotaryEmbedding", standard_rotary},
                                  {"com.microsoft::RotaryEmbedding", microsoft_rotary},
                                  {"com.microsoft::QAttention", quantized_attention}};
  kinds.insert(kinds.end(), 2, {"com.microsoft::Attention", self_attention});
  kinds.insert(kinds.end(), 4, {"com.microsoft::MultiHeadAttention", multi_head_attention});
  kinds.insert(kinds.end(), 6, {"com.microsoft::GroupQueryAttention", group_query_attention});
  kinds.insert(kinds.end(), 6, {"Attention", standard_attention});
  return kinds;
}

}  // namespace twinrun::fuzzing
