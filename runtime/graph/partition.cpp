#include "runtime/graph/partition.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "runtime/graph/op_registry.h"

namespace twinrun {

Excerpt excerpt_of(std::span<const Node* const> nodes, const OpRegistry& ops, std::span<Wire* const> outputs) {
  Excerpt excerpt{Graph(ops, /*is_subgraph=*/true)};
  Graph& graph = excerpt.graph;
  const std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
  std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
  for (const Node* original : nodes) {
    Node node = *original;
    for (Wire*& wire : node.inputs) {
      if (!twins.contains(wire)) {
        const Tensor* known = wire->type.constant();
        twins[wire] = known != nullptr ? graph.add_constant(wire->name, *known)
                                       : graph.add_input(wire->name, wire->type.without_value());
        twins[wire]->origin = wire->origin;
        if (known == nullptr) excerpt.inputs.push_back(wire);
      }
      wire = twins[wire];
    }
    for (Wire*& wire : node.outputs) {
      if (wire != nullptr) wire = twins.emplace(wire, graph.add_wire(wire->name)).first->second;
    }
    graph.add_node(std::move(node));
    for (Wire* wire : original->outputs) {
      if (wire == nullptr) continue;
      twins[wire]->type = wire->type.without_value();
      twins[wire]->origin = wire->origin;
      const auto is_member = [&](const Node* reader) { return members.contains(reader); };
      const bool is_private = wire->uses_as_output == 0 && std::ranges::all_of(wire->consumers, is_member);
      if (outputs.empty() && !is_private) excerpt.outputs.push_back(wire);
    }
  }
  excerpt.outputs.insert(excerpt.outputs.end(), outputs.begin(), outputs.end());
  for (const Wire* wire : excerpt.outputs) graph.add_output(wire->name, twins[wire]);
  return excerpt;
}

std::vector<Type> infer_body(const ShapeContext& group, const std::function<void(const ShapeContext&)>& visit) {
  const Graph& body = group.graph_attr("body");
  std::unordered_map<const Wire*, Type> types;
  for (int i = 0; i < group.input_count(); ++i) types[body.inputs()[i]] = group.type(i);
  for (const Node& node : body.nodes()) {
    std::vector<const Type*> inputs;
    inputs.reserve(node.inputs.size());
    for (const Wire* wire : node.inputs)
      inputs.push_back(wire == nullptr ? nullptr : wire->is_constant() ? &wire->type : &types.at(wire));
    ShapeContext inner(node, inputs);
    inner.infer();
    visit(inner);
    for (int i = 0; i < inner.output_count(); ++i) types[node.outputs[i]] = inner.output_type(i);
  }
  std::vector<Type> outputs;
  for (const GraphOutput& output : body.outputs()) outputs.push_back(types.at(output.wire).without_value());
  return outputs;
}

void make_partition(Graph& graph, std::span<const Node* const> nodes, Attributes attributes) {
  Excerpt excerpt = excerpt_of(nodes, graph.ops());
  if (excerpt.outputs.empty()) return;
  Node partition{.def = graph.ops().find(kTwinrunDomain, "Partition", kNewestOpset),
                 .opset = kNewestOpset,
                 .inputs = excerpt.inputs,
                 .attributes = std::move(attributes)};
  partition.attributes.emplace_back("body", std::make_shared<const Graph>(std::move(excerpt.graph)));
  std::unordered_set<int> ids;
  for (const Node* node : nodes) {
    std::ranges::copy_if(node->sources, std::back_inserter(partition.sources),
                         [&](const SourceNode& source) { return ids.insert(source.id).second; });
    partition.rewrites.insert(partition.rewrites.end(), node->rewrites.begin(), node->rewrites.end());
  }
  for (const Wire* old : excerpt.outputs) partition.outputs.push_back(graph.add_wire(old->name));
  const Node& added = graph.add_node(std::move(partition), nodes.back());
  for (size_t i = 0; i < added.outputs.size(); ++i) {
    // Later nodes know the old wire's symbols.
    added.outputs[i]->type = excerpt.outputs[i]->type;
    added.outputs[i]->origin = excerpt.outputs[i]->origin;
    graph.replace_uses(excerpt.outputs[i], added.outputs[i]);
  }
}

}  // namespace twinrun
