// Scaled dot-product attention, and the operators that the standard defines by a function body.
#include "ops/attention/attention.h"

#include <numeric>

#include "ops/attention/heads.h"
#include "ops/common/matrix.h"
#include "ops/common/op.h"

namespace twinrun {
namespace attention {

Window window_of(const NodeView& node) {
  const auto bound = [&](std::string_view attribute) -> std::optional<int64_t> {
    const int64_t size = node.int_attr(attribute, -1);
    if (size < -1) node.fail("{} is {}; expected -1 or more", attribute, size);
    // No tensor is this long, and positions can be added to it without overflow.
    constexpr int64_t kUnbounded = int64_t{1} << 60;
    return size >= 0 && size < kUnbounded ? std::optional(size) : std::nullopt;
  };
  const Window window{bound("left_window_size"), bound("right_window_size")};
  return binary_attr(node, "is_causal") ? Window{window.before, 0} : window;
}

namespace {

void check_attributes(const ShapeContext& c) {
  const int64_t stage = c.int_attr("qk_matmul_output_mode", kScaled);
  if (stage < kScaled || stage > kNormalized) c.fail("qk_matmul_output_mode is {}; expected 0 to 3", stage);
  // Softmax is always at least as precise as the inputs, and never narrower than float32.
  const DType precision = c.dtype_attr("softmax_precision", DType::f32);
  if (!kFloats.contains(precision)) c.fail("softmax_precision is {}; expected {}", precision, kFloats);
  // ONNX applies a negative cap, and ONNX Runtime ignores it.
  if (c.float_attr("softcap", 0) < 0) c.fail("softcap is {}; expected 0 or more", c.float_attr("softcap"));
  window_of(c);
}

/// The shape of the keys or values with their past in front.
Dims present_dims(const ShapeContext& c, Input input, Input past) {
  Dims dims = head_dims(c, input, "kv_num_heads");
  c.require_dims(past, {dims[0], dims[1], Dim::symbol(), dims[3]});
  if (c.has_input(past)) dims[2] = dims[2] + (c.type(past).dims ? c.dims(past)[2] : Dim::symbol());
  return dims;
}

void check_mask(const ShapeContext& c, Dims scores) {
  if (!c.has_input(kMask)) return;
  if (pads_mask(c) && c.rank(kMask) > 0) scores[3] = std::min(c.number(scores[3]), c.number(c.dim(kMask, -1)));
  c.require_broadcasts_to(kMask, scores);
}

void shape(ShapeContext& c) {
  check_attributes(c);
  c.set_dtype(kPresentValue, c.type(kValue).dtype);
  c.require_same_type({kQuery, kKey, kPastKey});
  c.require_same_type({kValue, kPastValue});
  c.require_type(kValue, kFloats);
  c.require_type(kMask, kNumbers | kBool);
  c.require_type(kKeyCounts, {DType::i64});
  if (c.has_input(kPastKey) != c.has_input(kPastValue)) c.fail("past_key and past_value must be given together");
  for (Output output : {kPresentKey, kPresentValue, kScores}) c.set_dims(output, unknown_dims(4));
  c.set_dims(kResult, unknown_dims(c.rank(kQuery)));

  const Dims q = head_dims(c, kQuery, "q_num_heads");
  const Dims k = present_dims(c, kKey, kPastKey), v = present_dims(c, kValue, kPastValue);
  const bool uneven_groups = k[1] == 0 || (q[1].is_number() && k[1].is_number() && q[1].number() % k[1].number() != 0);
  if (uneven_groups || q[0].conflicts_with(k[0]) || q[3].conflicts_with(k[3]) ||
      !std::equal(k.begin(), k.end() - 1, v.begin(), std::not_fn(&Dim::conflicts_with))) {
    c.fail("queries {}, keys {} and values {} do not fit together, as [batch, heads, length, head size]", q, k, v);
  }
  const Dims scores{q[0], q[1], q[2], k[2]};
  c.set_dims(kResult, c.rank(kQuery) == 4 ? Dims{q[0], q[1], q[2], v[3]} : Dims{q[0], q[2], q[1] * v[3]});
  c.set_dims(kPresentKey, k);
  c.set_dims(kPresentValue, v);
  c.set_dims(kScores, scores);
  c.require_dims(kKeyCounts, {q[0]});
  check_mask(c, scores);
}

Tensor present(const ShapeContext& c, Input input, Input past) {
  Tensor fresh = heads_of(c, input, "kv_num_heads");
  if (!c.has_input(past)) return fresh;
  Shape shape = fresh.shape();
  shape[2] += c.shape(past)[2];
  Tensor joined(fresh.dtype(), shape);
  const int64_t old_size = c.shape(past)[2] * shape[3], fresh_size = fresh.shape()[2] * shape[3];
  for (int64_t head = 0; head < shape[0] * shape[1] && joined.size() > 0; ++head) {
    copy_elements(joined, head * (old_size + fresh_size), c.input(past), head * old_size, old_size);
    copy_elements(joined, head * (old_size + fresh_size) + old_size, fresh, head * fresh_size, fresh_size);
  }
  return joined;
}

/// The position of a sequence's first query among its keys. In a static cache the queries are the last valid tokens.
int64_t first_position(const ShapeContext& c, int64_t key_count, int64_t queries) {
  if (c.has_input(kPastKey)) return c.shape(kPastKey)[2];
  return c.has_input(kKeyCounts) ? key_count - queries : 0;
}

/// What the mask, the window and the counts of keys add to each score: minus infinity hides a key.
std::vector<double> score_bias(const ShapeContext& c, const Shape& scores) {
  std::vector<double> bias(element_count(scores), -kInfinity);
  if (bias.empty()) return bias;
  Shape covered = scores;
  if (c.has_input(kMask) && pads_mask(c) && c.rank(kMask) > 0) covered[3] = c.shape(kMask).back();
  const Tensor mask = broadcast_to(c.has_input(kMask) ? c.input(kMask) : Tensor(DType::f32, {}), covered);
  const Window window = window_of(c);
  for (int64_t row = 0; row < element_count(scores, 0, 3); ++row) {
    const int64_t count =
        c.has_input(kKeyCounts) ? get_int(c.input(kKeyCounts), row / scores[2] / scores[1]) : scores[3];
    for (int64_t key = 0; key < std::min(covered[3], count); ++key) {
      const int64_t ahead = key - (first_position(c, count, scores[2]) + row % scores[2]);
      if ((window.after && ahead > *window.after) || (window.before && -ahead > *window.before)) continue;
      const double value = get_double(mask, row * covered[3] + key);
      bias[row * scores[3] + key] = mask.dtype() != DType::boolean ? value : value != 0 ? 0 : -kInfinity;
    }
  }
  return bias;
}

/// A query that sees no key gets zeros. The 0/0 of a plain softmax would spread from padding to every token.
void zero_blind_rows(std::vector<double>& rows, const std::vector<double>& bias, int64_t keys) {
  for (int64_t first = 0; first < std::ssize(bias); first += keys) {
    const int64_t width = std::ssize(rows) / (std::ssize(bias) / keys);
    if (std::ranges::all_of(std::span(bias).subspan(first, keys), [](double x) { return x == -kInfinity; }))
      std::fill_n(rows.begin() + first / keys * width, width, 0);
  }
}

void normalize(std::span<double> row) {
  const double peak = std::accumulate(row.begin(), row.end(), -kInfinity, max_or_nan);
  double total = 0;
  for (double& x : row) total += x = std::exp(x - peak);
  for (double& x : row) x /= total;
}

void reference(ReferenceContext& c) {
  const Tensor q = heads_of(c, kQuery, "q_num_heads");
  const Tensor k = present(c, kKey, kPastKey), v = present(c, kValue, kPastValue);
  c.set_output(kPresentKey, k);
  c.set_output(kPresentValue, v);
  const int64_t batch = q.shape()[0], heads = q.shape()[1], length = q.shape()[2], head_size = q.shape()[3];
  const int64_t key_heads = k.shape()[1], keys = k.shape()[2];
  // The query heads that share a key head are neighbours, so they form one taller matrix.
  const int64_t rows = heads / key_heads * length;

  const Tensor columns = transposed(k, {0, 1, 3, 2});
  std::vector<double> scores =
      matmul(to_doubles(q), {batch, key_heads, rows, head_size}, to_doubles(columns), columns.shape());
  const auto reach = [&](Stage stage) {
    if (c.int_attr("qk_matmul_output_mode", kScaled) == stage) c.store(kScores, scores);
  };
  const double scale = scale_of(c, head_size), cap = c.float_attr("softcap", 0);
  for (double& score : scores) score *= scale;
  reach(kScaled);
  if (cap > 0) std::ranges::transform(scores, scores.begin(), [&](double x) { return cap * std::tanh(x / cap); });
  reach(kCapped);
  const std::vector<double> bias = score_bias(c, {batch, heads, length, keys});
  std::ranges::transform(scores, bias, scores.begin(), std::plus());
  reach(kMasked);
  for (size_t first = 0; first < scores.size(); first += keys) normalize(std::span(scores).subspan(first, keys));
  zero_blind_rows(scores, bias, keys);
  // A weight below float32's normal range is 0, which matters beside an infinite value.
  if (q.dtype() != DType::f64)
    std::ranges::replace_if(scores, [](double weight) { return weight < std::numeric_limits<float>::min(); }, 0.0);
  reach(kNormalized);

  std::vector<double> y = matmul(scores, {batch, key_heads, rows, keys}, to_doubles(v), v.shape());
  zero_blind_rows(y, bias, keys);
  c.set_output(kResult,
               merged_heads(tensor_from(q.dtype(), {batch, heads, length, v.shape()[3]}, y), c.output_shape()));
}

double flops(const ShapeContext& c) {
  const int64_t keys = c.number(present_dims(c, kKey, kPastKey)[2]);
  return 2.0 * static_cast<double>(keys) *
         static_cast<double>(element_count(c.shape(kQuery)) + element_count(c.output_shape()));
}

}  // namespace
}  // namespace attention

void add_attention_ops(OpRegistry& ops) {
  OpDef def{.name = "Attention",
            .since = 23,
            .inputs = {3, 6},
            .outputs = {1, 4},
            .attributes = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
            .types = kFloats,
            .shape = attention::shape,
            .reference = attention::reference,
            .flops = attention::flops,
            .expand = attention::expand_to_matmuls};
  ops.add(def);
  def.since = 24;
  def.inputs = {3, 7};
  ops.add(def);
  def.since = 25;
  def.attributes =
      "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
      "softmax_precision";
  ops.add(def);

  ops.add({.name = "FlexAttention",
           .domain = "ai.onnx.preview",
           .inputs = {3},
           .attributes = "prob_mod scale score_mod softmax_precision",
           .types = kFloats,
           .standard_body = true});
  ops.add({.name = "LinearAttention",
           .since = 27,
           .inputs = {3, 6},
           .outputs = {1, 2},
           .attributes = "chunk_size kv_num_heads q_num_heads scale update_rule",
           .types = kFloats,
           .standard_body = true});
  ops.add({.name = "CausalConvWithState",
           .since = 27,
           .inputs = {2, 4},
           .outputs = {1, 2},
           .attributes = "activation",
           .types = kFloats,
           .standard_body = true});
}

}  // namespace twinrun
