// Finds the positions of a sequence that no output depends on, and tells the matmuls that would compute them.
// The analysis goes backwards, over values of [batch, positions, ...]. A position is unused if a Gather or a Slice
// drops it, if every attention masks it as a key, or if pooling gives it a weight of 0.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "backends/common/fused/fused.h"
#include "backends/cpu/rewrites/magnitudes.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "runtime/core/elements.h"
#include "runtime/graph/shape_work.h"

namespace twinrun::cpu {
namespace {

/// The exponential of minus this is 0 even in float64.
constexpr double kVanishingExponent = 1000;
constexpr size_t kMostSpans = 16;

/// See FusedMatMul.
struct RowUse {
  bool is_all = false;
  std::vector<std::pair<int64_t, int64_t>> spans;
  Wire* mask = nullptr;
  double mask_gap = 0;
  Wire* weights = nullptr;

  bool is_partial() const { return !is_all && (!spans.empty() || mask != nullptr || weights != nullptr); }

  void add(const RowUse& other) {
    const auto join = [&](Wire*& own, Wire* given) {
      is_all = is_all || (own != nullptr && given != nullptr && own != given);
      if (given != nullptr) own = given;
    };
    join(mask, other.mask);
    join(weights, other.weights);
    mask_gap = std::max(mask_gap, other.mask_gap);
    for (const auto& span : other.spans) {
      if (!is_all && std::ranges::count(spans, span) == 0) spans.push_back(span);
    }
    is_all = is_all || other.is_all || spans.size() > kMostSpans;
  }
};

/// The use of the result of each matmul that could skip rows.
using Findings = std::unordered_map<const Node*, RowUse>;

RowUse every_row() { return {.is_all = true}; }

bool have_same_rows(const Wire* a, const Wire* b) {
  return a->type.rank() >= 3 && b->type.rank() >= 3 &&
         std::equal(a->type.dims->begin(), a->type.dims->begin() + 2, b->type.dims->begin());
}

bool is_matmul_by_rows(const Node& node) {
  if (node.is("BlockMatMul") || node.is("HalfMatMul")) return true;
  return (node.is("MatMul") || node.is("FusedMatMul") || node.is("Int16MatMul")) && node.input(1)->type.rank() == 2 &&
         !has_any(node, {"perm_a", "perm_result"});
}

bool is_candidate(const Node& node) {
  return is_matmul_by_rows(node) && node.input(1)->is_constant() && !has_any(node, {"alpha", "used_positions"}) &&
         is_float32(node.output()) && node.output()->type.rank() >= 3;
}

/// Whether each position of the results is made from that position of this input alone. An input that is broadcast
/// along the batch or the positions counts too, since a kernel then uses all its rows: see UsedRows.
bool keeps_rows_apart(const Node& node, size_t input) {
  const std::string_view op = node.op();
  const Wire* data = node.input(input);
  if (!node.is(op) || node.output() == nullptr || !is_float(node.output()->type.dtype)) return false;
  if (node.def->is_view || op == "Split" || op == "Concat")
    return std::ranges::all_of(node.outputs, [&](const Wire* y) { return y == nullptr || have_same_rows(data, y); });
  const int rank = data->type.rank();
  if (rank != node.output()->type.rank()) return false;
  if (is_matmul_by_rows(node)) return input == 0 || input == kFusedBias || input == kFusedAddend;
  if (op == "Slice") return requested_interval_of(node).value_or(Interval{}).axis >= 2;
  if (is_any_of(op, {"LayerNormalization", "RMSNormalization"})) {
    const int64_t axis = NodeView(node).int_attr("axis", -1);
    return (axis < 0 ? axis + rank : axis) >= 2;
  }
  return is_any_of(op, {"Add", "Cast", "Div", "Erf", "Gelu", "HardSwish", "Mul", "Neg", "Relu", "Sigmoid", "Sub", "Sum",
                        "Swish", "Tanh"});
}

/// Whether it takes and gives [batch, positions, heads, features].
bool has_positions_second(const Node& attention) {
  const NodeView view(attention);
  const Shape heads_first{0, 2, 1, 3};
  return !view.has_attr("softcap") && attention.input(kAttentionEnds) == nullptr &&
         view.ints_attr("perm_q") == heads_first && view.ints_attr("perm_k") == Shape{0, 2, 3, 1} &&
         view.ints_attr("perm_v") == heads_first && view.ints_attr("perm_result") == heads_first;
}

/// Before the few Casts and Expands that have made it, all of which keep a 0.
Wire* before_copies(Wire* wire) {
  constexpr int kMostCopies = 8;
  for (int left = kMostCopies; left > 0 && wire->producer != nullptr; --left) {
    const Node& node = *wire->producer;
    if (!(node.is("Cast") || node.is("Expand")) || node.input(0)->type.rank() != wire->type.rank() ||
        !(kNumbers | TypeSet{DType::boolean}).contains(node.input(0)->type.dtype))
      break;
    wire = node.input(0);
  }
  return wire;
}

/// The value of [batch, positions] that `factor` repeats along a third axis, or null. Where that is 0, so is `factor`.
Wire* position_weights(Wire* factor) {
  const Wire* column = before_copies(factor);
  const Node* view = column->producer;
  if (view == nullptr || !view->def->is_view || view->input(0)->type.rank() != 2) return nullptr;
  const Dims& dims = *view->input(0)->type.dims;
  return column->type.dims == Dims{dims[0], dims[1], 1} ? before_copies(view->input(0)) : nullptr;
}

class RowAnalysis {
 public:
  explicit RowAnalysis(const Graph& graph) : graph_(graph) {}

  Findings run() {
    for (const GraphOutput& output : graph_.outputs()) uses_[output.wire] = every_row();
    // Those may be folded ahead of a run, which a mask among their inputs would prevent.
    const ShapeWork shape_work(graph_);
    Findings found;
    for (const Node& node : graph_.nodes() | std::views::reverse) {
      passed_.insert(&node);
      if (node.def->reads_only_shapes) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Wire* input = node.inputs[i];
        if (input != nullptr && input->producer != nullptr && input->type.rank() >= 3)
          uses_[input].add(use_by(node, i));
      }
      if (is_candidate(node))
        found[&node] = shape_work.follows_from_shapes(node) ? every_row() : as_known_before(uses_[node.output()]);
    }
    return found;
  }

 private:
  RowUse as_known_before(const RowUse& use) const {
    // A matmul's result may be replaced while this finding waits.
    const auto is_ready = [&](const Wire* wire) {
      return wire == nullptr || wire->producer == nullptr ||
             (!passed_.contains(wire->producer) && !is_matmul_by_rows(*wire->producer));
    };
    return is_ready(use.mask) && is_ready(use.weights) ? use : every_row();
  }

  RowUse use_by(const Node& node, size_t input) {
    if (node.is("FusedAttention")) return has_positions_second(node) ? use_by_attention(node, input) : every_row();
    if (input == 0 && node.is("Gather")) return use_by_gather(node);
    if (const auto kept = input == 0 && node.is("Slice") ? requested_interval_of(node) : std::nullopt;
        kept && kept->axis == 1)
      return {.spans = {{kept->begin, kept->end}}};
    if (const std::optional<RowUse> pooled = node.is("Mul") ? use_by_pooling(node, input) : std::nullopt)
      return *pooled;
    if (!keeps_rows_apart(node, input)) return every_row();
    RowUse use;
    for (const Wire* output : node.outputs) {
      if (output != nullptr) use.add(uses_[output]);
    }
    return use;
  }

  static RowUse use_by_gather(const Node& gather) {
    const Tensor* indices = gather.input(1)->type.constant();
    const int64_t axis = NodeView(gather).int_attr("axis", 0);
    if (indices == nullptr || std::cmp_greater(indices->size(), kMostSpans) ||
        (axis != 1 && axis != 1 - gather.input(0)->type.rank()))
      return every_row();
    RowUse use;
    for (const int64_t index : to_ints(*indices))
      use.spans.emplace_back(index, index == -1 || index == INT64_MAX ? INT64_MAX : index + 1);
    return use;
  }

  RowUse use_by_attention(const Node& attention, size_t input) {
    if (input == 0) return uses_[attention.output()];
    Wire* mask = attention.input(kAttentionMask);
    if (input == kAttentionMask || mask == nullptr || mask->type.rank() != 4 || uses_[attention.inputs[input]].is_all)
      return every_row();
    const Magnitude scores = magnitudes().of_scores(attention);
    return scores.is_bounded() ? RowUse{.mask = mask, .mask_gap = 4 * scores.most + kVanishingExponent} : every_row();
  }

  /// Only a sum hides the sign of the zeros.
  std::optional<RowUse> use_by_pooling(const Node& product, size_t input) {
    const Wire* result = product.output();
    Wire* weights = position_weights(product.input(1 - input));
    if (weights == nullptr || product.opset < 7 || product.input(input)->type.rank() != 3 || result->use_count() != 1 ||
        result->uses_as_output > 0 || !sums_over_positions(*result->consumers.front()))
      return std::nullopt;
    const Magnitude data = magnitudes().of(product.input(input));
    if (!data.is_bounded()) return std::nullopt;
    return RowUse{.mask = data.mask, .mask_gap = kVanishingExponent, .weights = weights};
  }

  static bool sums_over_positions(const Node& node) {
    if (!node.is("ReduceSum") && !node.is("ReduceMean")) return false;
    const Tensor* given = node.input(1) != nullptr ? node.input(1)->type.constant() : nullptr;
    const Shape axes = given != nullptr ? to_ints(*given) : NodeView(node).ints_attr("axes");
    return axes == Shape{1} || axes == Shape{-2};
  }

  Magnitudes& magnitudes() { return magnitudes_ ? *magnitudes_ : magnitudes_.emplace(graph_); }

  const Graph& graph_;
  std::unordered_map<const Wire*, RowUse> uses_;
  /// The node in hand, and those that run after it.
  std::unordered_set<const Node*> passed_;
  std::optional<Magnitudes> magnitudes_;
};

/// One analysis serves all the matmuls of a graph. A matmul that it has not seen belongs to the next graph.
Outcome skip_rows(Patch& p, Findings& findings) {
  if (!is_candidate(p.node())) return {};
  if (!findings.contains(&p.node())) findings = RowAnalysis(p.graph()).run();
  if (!findings.at(&p.node()).is_partial()) return {};
  const RowUse use = findings.extract(&p.node()).mapped();
  FusedNode fused(p.node());
  fused.inputs.resize(std::max<size_t>(fused.inputs.size(), kFusedRowWeights + 1));
  fused.inputs[kFusedKeyMask] = use.mask;
  fused.inputs[kFusedRowWeights] = use.weights;
  Shape positions;
  for (const auto& [begin, end] : use.spans) positions.insert(positions.end(), {begin, end});
  fused.attributes.emplace_back("used_positions", positions);
  fused.attributes.emplace_back("mask_gap", use.mask_gap);
  return fused.add_to(p);
}

}  // namespace

Rewrite row_skipping() {
  using pattern::op;
  return {"skip-unused-rows",
          {op("MatMul"), op("FusedMatMul"), op("Int16MatMul"), op("BlockMatMul"), op("HalfMatMul")},
          [findings = std::make_shared<Findings>()](Patch& p) { return skip_rows(p, *findings); }};
}

}  // namespace twinrun::cpu
