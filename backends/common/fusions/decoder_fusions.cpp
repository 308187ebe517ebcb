// Lets a decoder's attention read its KV cache as it is stored, and its layers share what follows from the positions.
#include "backends/common/fused/fused.h"
#include "backends/common/fusions/half_widening.h"
#include "backends/common/fusions/matching.h"
#include "ops/attention/attention.h"
#include "ops/attention/cache.h"
#include "ops/attention/heads.h"
#include "ops/tensor/strided.h"
#include "runtime/core/elements.h"
#include "runtime/core/minifloat.h"
#include "runtime/graph/kv_cache.h"

namespace twinrun {
namespace {

const Shape kKeepAxes{0, 1, 2, 3}, kSwapLastAxes{0, 1, 3, 2};

using cache::KeyRanges;

/// From the attributes and the counts of keys.
KeyRanges stated_ranges(Patch& p, const attention::Operands& x) {
  const attention::Window window = attention::window_of(p);
  const auto moved = [&](int64_t by) { return plus(p, attention::query_positions(p, x), p.ints({by})); };
  KeyRanges ranges{window.after ? moved(*window.after + 1) : nullptr, window.before ? moved(-*window.before) : nullptr};
  if (p.has_input(attention::kKeyCounts)) {
    Wire* counts = unsqueeze(p, p.input(attention::kKeyCounts), {1});
    ranges.ends = ranges.ends != nullptr ? p.add("Min", {ranges.ends, counts}) : counts;
  }
  if (ranges.ends == nullptr && ranges.firsts != nullptr)
    ranges.ends = p.constant(Tensor::of<int64_t>({1, 1}, {kToTheEnd}));
  return ranges;
}

/// The KeyMask of an Attention as GroupQueryAttention writes it, or null.
const Node* key_mask_of(const Patch& p) {
  const Node* mask = p.has_input(attention::kMask) ? made_by(p.input(attention::kMask), "KeyMask") : nullptr;
  const auto has_its_ranges = [&](int input) {
    const Node* seen = made_by(p.input(input), "SeenKeys");
    return seen != nullptr && seen->input(cache::kEnds) == mask->input(cache::kEnds) &&
           seen->input(cache::kFirsts) == mask->input(cache::kFirsts);
  };
  return mask != nullptr && has_its_ranges(attention::kKey) && has_its_ranges(attention::kValue) ? mask : nullptr;
}

Outcome fuse_attention_operator(Patch& p) {
  if (!attention::has_known_heads(p)) return decline("its heads are not known");
  const DType dtype = p.input(attention::kQuery)->type.dtype;
  if (dtype == DType::f64 || p.input(attention::kValue)->type.dtype == DType::f64 ||
      p.dtype_attr("softmax_precision", dtype) == DType::f64)
    return decline("it is in float64");
  if (p.has_output(attention::kScores)) return decline("it gives its scores");
  // A scale that is divided by more could vanish.
  constexpr double kMostCap = 1e6;
  const double cap = p.float_attr("softcap", 0);
  if (cap > kMostCap) return decline("its soft cap is {}", cap);
  const Wire* given_mask = p.node().input(attention::kMask);
  if (given_mask != nullptr &&
      (given_mask->type.rank() < 1 || (given_mask->type.dims->back() == 1 && !attention::pads_mask(p))))
    return decline("its mask is the same for every key");

  const attention::Operands x = attention::operands_of(p);
  Wire *q = cast(p, x.q, DType::f32), *k = x.k, *v = x.v, *mask = nullptr;
  Attributes attributes{{"alpha", cap > 0 ? x.scale / cap : x.scale}, {"perm_k", kSwapLastAxes}};
  if (cap > 0) attributes.emplace_back("softcap", cap);
  if (x.group > 1) attributes.emplace_back("group", x.group);
  KeyRanges ranges;
  if (const Node* key_mask = key_mask_of(p)) {
    ranges = {key_mask->input(cache::kEnds), key_mask->input(cache::kFirsts)};
    k = k->producer->input(0);
    v = v->producer->input(0);
    attributes.emplace_back("skips_unseen_keys", int64_t{1});
  } else {
    ranges = stated_ranges(p, x);
    mask = attention::mask_bias(p, x, q);
  }
  if (mask != nullptr || ranges.ends != nullptr) attributes.emplace_back("zeroes_blind_rows", int64_t{1});
  Wire* y = p.add("twinrun::FusedAttention", {q, k, v, mask, ranges.ends, ranges.firsts}, std::move(attributes));
  return std::vector{cast(p, p.input(attention::kQuery)->type.rank() == 3 ? merge_heads(p, y) : y, dtype), x.k, x.v};
}

Shape permutation_in(const Patch& p, std::string_view attribute) {
  return p.has_attr(attribute) ? p.ints_attr(attribute) : kKeepAxes;
}

/// An operand of attention, and the order in which that reads its axes.
struct Operand {
  Wire* wire;
  Shape perm;
  int64_t repeats = 1;
  std::vector<const Node*> bypassed;

  bool keeps_heads() const { return perm[0] == 0 && perm[1] == 1; }

  bool bypass_transpose() {
    const Node* node = made_by(wire, "Transpose");
    if (node == nullptr || node->input(0)->type.rank() != 4) return false;
    const Shape inner = permutation_of(NodeView(*node), 4);
    for (int64_t& axis : perm) axis = inner[axis];
    return bypass(*node);
  }

  bool bypass_widening() {
    const Node* node = made_by(wire, "Cast");
    return node != nullptr && is_float32(wire) && is_half(node->input(0)->type.dtype) && bypass(*node);
  }

  /// MultiHeadAttention takes its heads merged, and parts them again.
  bool bypass_merging() {
    const Node* split = made_by(wire, "Reshape");
    const Node* merge = split != nullptr ? made_by(split->input(0), "Reshape") : nullptr;
    return merge != nullptr && wire->type.dims && merge->input(0)->type.dims == wire->type.dims && bypass(*split) &&
           bypass(*merge);
  }

  /// Exporters repeat each head of keys and values for the queries that share it, by way of a fifth axis.
  bool bypass_repetition() {
    const Node* merge = made_by(wire, "Reshape");
    const Node* expand = merge != nullptr ? made_by(merge->input(0), "Expand") : nullptr;
    const Node* split = expand != nullptr ? expand->input(0)->producer : nullptr;
    if (split == nullptr || !split->def->is_view || split->input(0)->type.rank() != 4 ||
        expand->output()->type.rank() != 5 || !keeps_heads() || repeats > 1)
      return false;
    const Dims& x = *split->input(0)->type.dims;
    const Dim times = (*expand->output()->type.dims)[2];
    // torch works a cache's length out from its inputs, which gives it another symbol.
    const auto length_in = [&, is_cache = kv_append_of(split->input(0)).has_value()](const Wire* copy, int axis) {
      return is_cache && copy->type.rank() > axis && !x[2].is_number() && !(*copy->type.dims)[axis].is_number()
                 ? (*copy->type.dims)[axis]
                 : x[2];
    };
    if (!times.is_number() || times == 0 || !x[1].is_number() ||
        split->output()->type.dims != Dims{x[0], x[1], 1, x[2], x[3]} ||
        expand->output()->type.dims != Dims{x[0], x[1], times, length_in(expand->output(), 3), x[3]} ||
        wire->type.dims != Dims{x[0], x[1] * times, length_in(wire, 2), x[3]})
      return false;
    repeats = times.number();
    return bypass(*merge) && bypass(*expand) && bypass(*split);
  }

 private:
  bool bypass(const Node& node) {
    bypassed.push_back(&node);
    wire = node.input(0);
    return true;
  }
};

/// Keys and values that no cache holds stay in float32, as between any other two steps.
Outcome read_unrounded_keys(Patch& p) {
  FusedNode fused(p.node());
  for (int input : {1, 2}) {
    if (Wire* wide = holds_halves(p.input(input)) ? unrounded(p.input(input)) : nullptr) fused.inputs[input] = wide;
  }
  return fused.inputs[1] != p.input(1) || fused.inputs[2] != p.input(2) ? fused.add_to(p) : Outcome{};
}

/// Keys and values before the copies that only widen, transpose or repeat them.
Outcome read_stored_keys(Patch& p) {
  if (p.input(0)->type.rank() != 4 || p.flag_attr("skips_unseen_keys")) return {};
  Operand k{p.input(1), permutation_in(p, "perm_k")}, v{p.input(2), permutation_in(p, "perm_v")};
  for (Operand* operand : {&k, &v}) {
    while (operand->bypass_widening() || operand->bypass_transpose() || operand->bypass_merging() ||
           operand->bypass_repetition()) {
    }
  }
  if (k.bypassed.empty() && v.bypassed.empty()) return {};
  const int64_t group = p.int_attr("group", 1) * k.repeats;
  if (k.repeats != v.repeats || k.perm[2] != 3 || v.perm[3] != 3 ||
      (group > 1 && !(k.keeps_heads() && v.keeps_heads())))
    return decline("its keys or values are not stored token by token");
  if (k.repeats > 1 && (*p.input(0)->type.dims)[permutation_in(p, "perm_q")[1]] != (*k.wire->type.dims)[1] * group)
    return decline("its queries have another number of heads");
  FusedNode fused(p.node());
  for (const auto& [input, name, operand] : {std::tuple(1, "perm_k", &k), std::tuple(2, "perm_v", &v)}) {
    for (const Node* node : operand->bypassed) p.absorb(*node);
    fused.inputs[input] = operand->wire;
    set_attribute(fused.attributes, name, operand->perm);
  }
  if (group > 1) set_attribute(fused.attributes, "group", group);
  return fused.add_to(p);
}

/// The last size that a Reshape of rank 4 asks for, if it keeps the others. MultiHeadAttention checks its mask so.
Wire* checked_length(const Node& reshape) {
  const Node* target = reshape.input(1) != nullptr ? made_by(reshape.input(1), "Concat") : nullptr;
  const Type &before = reshape.input(0)->type, &after = reshape.output()->type;
  const bool keeps_rest =
      before.rank() == 4 && std::equal(after.dims->begin(), after.dims->end() - 1, before.dims->begin());
  return keeps_rest && target != nullptr && target->inputs.back()->type.shape() == Shape{1} ? target->inputs.back()
                                                                                            : nullptr;
}

/// Exporters repeat a mask for each head, and attention would then search each copy.
Outcome read_shared_mask(Patch& p) {
  const Wire* mask = p.node().input(kAttentionMask);
  if (mask == nullptr || mask->type.rank() != 4 || p.input(0)->type.rank() != 4) return {};
  const Node* check = made_by(mask, "Reshape");
  Wire* length = check != nullptr ? checked_length(*check) : nullptr;
  const Node* copy = (length != nullptr ? check->input(0) : mask)->producer;
  if (copy == nullptr || !(copy->is("Tile") || copy->is("Expand"))) return {};
  Dims shared = *copy->output()->type.dims;
  const Dim heads = std::exchange(shared[1], 1);
  Wire* small = copy->input(0);
  if (small->type.dims != shared || heads != (*p.input(0)->type.dims)[permutation_in(p, "perm_q")[1]]) return {};
  p.absorb(*copy);
  if (length != nullptr) {
    Wire* target = concat(p, {p.add("Shape", {small}, {{"end", int64_t{-1}}}), length}, 0);
    small = p.add("Reshape", {small, target}, check->attributes);
  }
  FusedNode fused(p.node());
  fused.inputs[kAttentionMask] = small;
  return fused.add_to(p);
}

Outcome fuse_query_transpose(Patch& p) {
  Operand q{p.input(0), permutation_in(p, "perm_q")};
  if (q.wire->type.rank() != 4 || !q.bypass_transpose() || q.perm[3] != 3) return {};
  FusedNode fused(p.node());
  fused.inputs[0] = q.wire;
  set_attribute(fused.attributes, "perm_q", q.perm);
  return fused.add_to(p);
}

Outcome fuse_result_transpose(Patch& p) {
  const Node& attention = p.producer("y");
  if (p["y"]->type.rank() != 4 || has_any(attention, {"perm_result"})) return {};
  const Shape perm = permutation_of(p, 4);
  if (perm[3] != 3) return {};
  FusedNode fused(attention);
  fused.attributes.emplace_back("perm_result", perm);
  return fused.add_to(p);
}

/// Equal Gathers are then merged, and the tables stay in the type that the model has them in.
Outcome gather_angles(Patch& p) {
  constexpr int kPositions = 3;
  if (!p.has_input(kPositions)) return {};
  const auto rows = [&](int table) { return p.add("Gather", {p.input(table), p.input(kPositions)}); };
  return p.add_like(p.node(), {p.input(0), rows(1), rows(2)});
}

struct SizeSource {
  Wire* wire;
  int64_t axis;
};

std::optional<SizeSource> first_with_size(std::span<Wire* const> wires, const Dim& size) {
  for (Wire* wire : wires) {
    if (wire == nullptr || !wire->type.dims) continue;
    const auto found = std::ranges::find(*wire->type.dims, size);
    if (found != wire->type.dims->end()) return SizeSource{wire, found - wire->type.dims->begin()};
  }
  return std::nullopt;
}

/// A size is read off the earliest value that has it. The layers then share it, and it keeps no copy alive.
Outcome trace_size(bool in_any_model, Patch& p) {
  constexpr int kMostSteps = 16;
  const Node* shape = p.node().is("Shape") ? &p.node() : made_by(p.input(0), "Shape");
  const Type& result = p.node().output()->type;
  if (shape == nullptr || !result.sizes || result.sizes->size() != 1 || result.rank() > 1 ||
      !(in_any_model || has_kv_cache(p.graph())))
    return {};
  const Dim size = result.sizes->front();
  std::optional<SizeSource> source = first_with_size(p.graph().inputs(), size);
  Wire* earliest = source ? source->wire : shape->input(0);
  for (int step = 0; step < kMostSteps && earliest->producer != nullptr; ++step) {
    const std::optional<SizeSource> earlier = first_with_size(earliest->producer->inputs, size);
    if (!earlier) break;
    source = earlier;
    earliest = earlier->wire;
  }
  if (!source || earliest == shape->input(0)) return {};
  Wire* traced = size_of(p, earliest, source->axis);
  return result.rank() == 0 ? p.add("Squeeze", {traced}) : traced;
}

}  // namespace

RewritePass decoder_lowerings(bool traces_all_sizes) {
  using namespace pattern;
  return {{"fuse-attention", {op("Attention")}, fuse_attention_operator},
          {"share-rotary-angles", {op("RotaryEmbedding")}, gather_angles},
          {"fold-shapes", {op("Shape"), op("Gather")}, std::bind_front(trace_size, traces_all_sizes)}};
}

RewritePass attention_operand_fusions() {
  using namespace pattern;
  return {{"widen-halves", {op("FusedAttention")}, read_unrounded_keys},
          {"read-stored-keys", {op("FusedAttention")}, read_stored_keys},
          {"remove-broadcast", {op("FusedAttention")}, read_shared_mask},
          {"fuse-attention-transpose", {op("FusedAttention", {op("Transpose")})}, fuse_query_transpose},
          {"fuse-attention-transpose", {op("Transpose", {op("FusedAttention").as("y")})}, fuse_result_transpose}};
}

}  // namespace twinrun
