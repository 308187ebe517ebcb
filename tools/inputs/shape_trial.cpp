#include "tools/inputs/shape_trial.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The largest index, where that is known or the indices are the positions that a Range counts up; otherwise -1.
int64_t largest_index(const Wire* indices) {
  const auto passes_on = [](const Node* node) {
    return node != nullptr && (node->def->is_view || node->is("Cast") || node->is("Expand"));
  };
  while (indices->type.constant() == nullptr && passes_on(indices->producer)) indices = indices->producer->input(0);
  if (const Tensor* known = indices->type.constant()) return known->size() > 0 ? std::ranges::max(to_ints(*known)) : -1;
  if (indices->producer == nullptr || !indices->producer->is("Range")) return -1;
  const Tensor *limit = indices->producer->input(1)->type.constant(),
               *step = indices->producer->input(2)->type.constant();
  return limit != nullptr && step != nullptr && limit->size() == 1 && step->size() == 1 && get_double(*step, 0) == 1
             ? std::max<int64_t>(get_int(*limit, 0), 0) - 1
             : -1;
}

/// Gather's shape rule reads no indices, but a sequence that outruns its table of positions is a wrong size too.
bool reads_past_its_table(const Node& node) {
  const std::optional<Shape> table = node.is("Gather") ? node.input(0)->type.shape() : std::nullopt;
  if (!table) return false;
  const NodeView view(node);
  return largest_index(node.input(1)) >= (*table)[view.axis(view.int_attr("axis", 0), static_cast<int>(table->size()))];
}

Shape sizes_of(const std::vector<Wire*>& wires) {
  Shape sizes;
  for (const Wire* wire : wires) {
    for (const int64_t size : wire != nullptr ? wire->type.shape().value_or(Shape{}) : Shape{}) {
      if (size > 1 && std::ranges::count(sizes, size) == 0) sizes.push_back(size);
    }
  }
  return sizes;
}

}  // namespace

ShapeTrial try_shapes(const Graph& graph, std::span<const std::optional<Shape>> shapes) {
  Graph sized(graph.ops());
  std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
  for (size_t i = 0; i < shapes.size(); ++i) {
    Type type = graph.inputs()[i]->type;
    if (shapes[i]) type.dims = to_dims(*shapes[i]);
    twins[graph.inputs()[i]] = sized.add_input({}, std::move(type));
  }
  ShapeTrial trial;
  for (Node node : graph.nodes()) {
    for (Wire*& wire : node.inputs)
      wire = twins.contains(wire) ? twins[wire] : sized.add_constant({}, *wire->type.constant());
    for (Wire*& wire : node.outputs) {
      if (const Wire* original = wire) wire = twins[original] = sized.add_wire();
    }
    const std::vector<Wire*> inputs = node.inputs;
    bool is_refused = true;
    try {
      is_refused = reads_past_its_table(sized.add_node(std::move(node)));
    } catch (const ModelError&) {  // NOLINT(bugprone-empty-catch): the run says why, if no other shapes are accepted.
    }
    if (is_refused) return {.passed = trial.passed, .hints = sizes_of(inputs)};
    ++trial.passed;
  }
  trial.is_accepted = true;
  return trial;
}

}  // namespace twinrun
