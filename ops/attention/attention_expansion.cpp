// Attention in the operators that backends have fast kernels for.
#include "ops/attention/attention.h"
#include "ops/attention/heads.h"
#include "ops/common/op.h"

namespace twinrun::attention {
namespace {

/// The number of heads and their size, where the graph tells both.
std::optional<std::pair<int64_t, int64_t>> known_heads(const Expansion& e, Input input, std::string_view attribute) {
  const Wire* x = e.input(input);
  const std::optional<int64_t> features = known_size(e, x, -1);
  if (!features) return std::nullopt;
  if (x->type.rank() == 3) return std::pair(head_count(e, attribute), *features / head_count(e, attribute));
  const std::optional<int64_t> heads = known_size(e, x, 1);
  return heads > 0 ? std::optional(std::pair(*heads, *features)) : std::nullopt;
}

bool has_known_types(const Expansion& e) {
  return std::ranges::all_of(e.node().inputs, [](const Wire* input) {
    return input == nullptr || (input->type.dims && input->type.dtype != DType::undefined);
  });
}

Wire* with_heads(Expansion& e, Input input, std::string_view attribute) {
  Wire* x = e.input(input);
  return x->type.rank() == 4 ? x : split_heads(e, x, head_count(e, attribute));
}

Wire* present(Expansion& e, Input input, Input past) {
  Wire* fresh = with_heads(e, input, "kv_num_heads");
  return e.has_input(past) ? concat(e, {e.input(past), fresh}, 2) : fresh;
}

Wire* padded(Expansion& e, Wire* bias, Wire* k) {
  if (!pads_mask(e) || bias->type.rank() == 0 || bias->type.dims->back() == (*k->type.dims)[2]) return bias;
  Wire *rows = e.add("Shape", {bias}, {{"end", int64_t{-1}}}), *keys = size_of(e, k, 2);
  Wire* missing = concat(e, {rows, e.add("Sub", {keys, size_of(e, bias, -1)})}, 0);
  Wire* filler = e.add("Expand", {e.scalar_like(bias, -kInfinity), missing});
  // The Reshape changes nothing, but tells the graph that the sum of the two lengths is the number of keys.
  return reshape(e, concat(e, {bias, filler}, -1), {rows, keys});
}

/// What the mask, the window and the counts of keys add to the scores, or null.
Wire* score_bias(Expansion& e, const Operands& x, Wire* like) {
  Wire* bias = mask_bias(e, x, like);
  const auto keep_only = [&](Wire* visible) {
    bias = e.add("Where", {visible, bias != nullptr ? bias : e.scalar_like(like, 0), e.scalar_like(like, -kInfinity)});
  };
  const auto key_positions = [&] { return positions_below(e, size_of(e, x.k, 2)); };
  const auto moved = [&](int64_t by) {
    return plus(e, unsqueeze(e, query_positions(e, x), {1, 3}), by != 0 ? e.ints({by}) : nullptr);
  };
  const Window window = window_of(e);
  if (window.after) keep_only(e.add("LessOrEqual", {key_positions(), moved(*window.after)}));
  if (window.before) keep_only(e.add("GreaterOrEqual", {key_positions(), moved(-*window.before)}));
  if (e.has_input(kKeyCounts))
    keep_only(e.add("Less", {key_positions(), unsqueeze(e, e.input(kKeyCounts), {1, 2, 3})}));
  return bias;
}

/// Zeroes the rows of queries that see no key.
Wire* without_blind_rows(Expansion& e, Wire* rows, Wire* bias) {
  if (!e.has_input(kMask) && !e.has_input(kKeyCounts) && !window_of(e).before) return rows;
  Wire* peak = bias->type.rank() == 0 ? bias : e.add("ReduceMax", {bias, e.ints({-1})});
  return e.add("Where", {e.add("Equal", {peak, e.scalar_like(bias, -kInfinity)}), e.scalar_like(rows, 0), rows});
}

/// Gives the query heads that share a key head an axis of their own, so that keys and values need not be repeated.
Wire* in_groups(Expansion& e, Wire* x, int64_t group) {
  if (group == 1 || x == nullptr || x->type.rank() < 3) return x;
  const int64_t heads_axis = x->type.rank() - 3;
  Wire *heads = size_of(e, x, heads_axis), *members = e.add("Min", {heads, e.ints({group})});
  std::vector<Wire*> sizes{e.add("Div", {heads, members}), members, size_of(e, x, -2), size_of(e, x, -1)};
  if (heads_axis > 0) sizes.insert(sizes.begin(), size_of(e, x, 0));
  return reshape(e, x, sizes);
}

}  // namespace

bool has_known_heads(const Expansion& e) {
  return has_known_types(e) && known_heads(e, kQuery, "q_num_heads") && known_heads(e, kKey, "kv_num_heads");
}

Operands operands_of(Expansion& e) {
  const auto [heads, head_size] = known_heads(e, kQuery, "q_num_heads").value();
  return {.q = with_heads(e, kQuery, "q_num_heads"),
          .k = present(e, kKey, kPastKey),
          .v = present(e, kValue, kPastValue),
          .group = heads / known_heads(e, kKey, "kv_num_heads").value().first,
          .scale = scale_of(e, head_size)};
}

Wire* mask_bias(Expansion& e, const Operands& x, Wire* like) {
  Wire* mask = e.node().input(kMask);
  if (mask == nullptr) return nullptr;
  return padded(e,
                mask->type.dtype == DType::boolean
                    ? e.add("Where", {mask, e.scalar_like(like, 0), e.scalar_like(like, -kInfinity)})
                    : cast(e, mask, like->type.dtype),
                x.k);
}

Wire* query_positions(Expansion& e, const Operands& x) {
  Wire *length = size_of(e, x.q, 2), *first = nullptr;
  if (e.has_input(kPastKey)) {
    first = size_of(e, e.input(kPastKey), 2);
  } else if (e.has_input(kKeyCounts)) {
    first = unsqueeze(e, e.add("Sub", {e.input(kKeyCounts), length}), {1});
  }
  return plus(e, unsqueeze(e, positions_below(e, length), {0}), first);
}

std::vector<Wire*> expand_to_matmuls(Expansion& e) {
  if (!has_known_heads(e)) return {};
  const Operands operands = operands_of(e);
  const int64_t group = operands.group;
  const DType dtype = e.input(kQuery)->type.dtype;
  const DType working = e.dtype_attr("softmax_precision", dtype) == DType::f64 ? DType::f64 : working_type(dtype);

  Wire *q = cast(e, operands.q, working), *k = operands.k, *v = operands.v;
  const auto shared = [&](Wire* x) {
    return group == 1 ? cast(e, x, working) : unsqueeze(e, cast(e, x, working), {2});
  };
  const auto ungrouped = [&](Wire* x) {
    return group == 1 ? x : reshape(e, x, {e.add("Shape", {q}, {{"end", int64_t{3}}}), size_of(e, x, -1)});
  };
  Wire* products = e.add("MatMul", {in_groups(e, q, group),
                                    transpose(e, shared(k), group == 1 ? Shape{0, 1, 3, 2} : Shape{0, 1, 2, 4, 3})});
  Wire* scaled = times(e, products, operands.scale);
  const double cap = e.float_attr("softcap", 0);
  Wire* capped = cap > 0 ? times(e, e.add("Tanh", {times(e, scaled, 1 / cap)}), cap) : scaled;
  Wire* bias = score_bias(e, operands, q);
  Wire* masked = plus(e, capped, in_groups(e, bias, group));
  Wire* weights = e.add("Softmax", {masked});
  Wire* y = without_blind_rows(e, ungrouped(e.add("MatMul", {weights, shared(v)})), bias);

  std::vector<Wire*> outputs{cast(e, e.input(kQuery)->type.rank() == 3 ? merge_heads(e, y) : y, dtype), k, v};
  if (e.has_output(kScores)) {
    const int64_t stage = e.int_attr("qk_matmul_output_mode", kScaled);
    Wire* scores = stage == kNormalized ? without_blind_rows(e, ungrouped(weights), bias)
                                        : ungrouped(std::vector{scaled, capped, masked}.at(stage));
    outputs.push_back(cast(e, scores, dtype));
  }
  return outputs;
}

}  // namespace twinrun::attention
