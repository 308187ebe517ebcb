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

class Trial {
 public:
  explicit Trial(bool enters_branches) : enters_branches_(enters_branches) {}

  /// The types of the graph's outputs; nothing if a node refuses.
  std::optional<std::vector<Type>> pass(const Graph& graph, std::span<const Type> inputs) {
    Graph sized(graph.ops());
    std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
    const auto twin_of = [&](const Wire* wire) {
      return twins.contains(wire) ? twins[wire] : sized.add_constant({}, *wire->type.constant());
    };
    for (size_t i = 0; i < inputs.size(); ++i) twins[graph.inputs()[i]] = sized.add_input({}, inputs[i]);
    for (Node node : graph.nodes()) {
      for (Wire*& wire : node.inputs) wire = twin_of(wire);
      for (Wire*& wire : node.outputs) {
        if (const Wire* original = wire) wire = twins[original] = sized.add_wire();
      }
      if (!accepts(sized, std::move(node))) return std::nullopt;
      ++result.passed;
    }
    std::vector<Type> outputs;
    outputs.reserve(graph.outputs().size());
    for (const GraphOutput& output : graph.outputs()) outputs.push_back(twin_of(output.wire)->type);
    return outputs;
  }

  ShapeTrial result;

 private:
  bool accepts(Graph& sized, Node node) {
    result.hints = sizes_of(node.inputs);
    try {
      const Node& added = sized.add_node(std::move(node));
      return !reads_past_its_table(added) && (!enters_branches_ || !added.is("If") || branches_accept(added));
    } catch (const ModelError&) {
      // The run says why, if no other shapes are accepted.
      return false;
    }
  }

  bool branches_accept(const Node& node) {
    std::vector<Type> captured;
    for (const Wire* wire : std::span(node.inputs).subspan(1)) captured.push_back(wire->type);
    const Tensor* condition = node.input(0)->type.constant();
    for (const bool is_then : {true, false}) {
      if (condition != nullptr && (get_int(*condition, 0) != 0) != is_then) continue;
      const auto outputs = pass(NodeView(node).graph_attr(is_then ? "then_branch" : "else_branch"), captured);
      if (!outputs) return false;
      for (size_t i = 0; condition != nullptr && i < node.outputs.size(); ++i) {
        if (node.outputs[i] != nullptr) node.outputs[i]->type = (*outputs)[i];
      }
    }
    return true;
  }

  bool enters_branches_;
};

}  // namespace

ShapeTrial try_shapes(const Graph& graph, std::span<const std::optional<Shape>> shapes, bool enters_branches) {
  std::vector<Type> inputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    inputs.push_back(graph.inputs()[i]->type);
    if (shapes[i]) inputs.back().dims = to_dims(*shapes[i]);
  }
  Trial trial(enters_branches);
  trial.result.is_accepted = trial.pass(graph, inputs).has_value();
  return trial.result;
}

}  // namespace twinrun
