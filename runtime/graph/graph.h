#pragma once

#include <deque>
#include <list>
#include <string>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

class OpRegistry;

struct GraphOutput {
  std::string name;
  Wire* wire = nullptr;  ///< Any wire: it may be an input, a constant, or another output's too.
};

/// Nodes in an order in which they can run, and the wires between them. Every node's types are inferred as it is added.
class Graph {
 public:
  /// A subgraph may never run, so a node whose inputs look wrong is not refused until it does.
  explicit Graph(const OpRegistry& ops, bool is_subgraph = false) : ops_(&ops), is_subgraph_(is_subgraph) {}
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  /// A copy that shares the constants' elements and the subgraphs.
  Graph clone() const;

  const OpRegistry& ops() const { return *ops_; }
  bool is_subgraph() const { return is_subgraph_; }
  const std::vector<Wire*>& inputs() const { return inputs_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }
  const std::list<Node>& nodes() const { return nodes_; }
  std::list<Node>& nodes() { return nodes_; }

  Wire* add_input(std::string name, Type type);
  Wire* add_constant(std::string name, const Tensor& tensor);
  /// A wire for a node's `outputs`.
  Wire* add_wire(std::string name = {});
  void add_output(std::string name, Wire* wire);
  void replace_output(size_t index, Wire* wire);

  /// Checks the node against its definition, links it, and infers its outputs. It goes last unless `before` is given.
  /// The node's operator must have a reference kernel: see `add_or_expand`.
  Node& add_node(Node node, const Node* before = nullptr);

  /// Makes every reader of `old` read `replacement`.
  void replace_uses(Wire* old, Wire* replacement);
  /// Removes a node whose outputs nothing reads, then whatever only it read. Does nothing to any other node.
  void remove_if_unused(Node& node);
  void remove_unused_nodes();

 private:
  Node& link(Node node, const Node* before);
  void infer_outputs(Node& node) const;

  const OpRegistry* ops_;
  bool is_subgraph_;
  std::deque<Wire> wires_;
  std::list<Node> nodes_;
  std::vector<Wire*> inputs_;
  std::vector<GraphOutput> outputs_;
};

/// Refuses a node whose inputs, outputs or attributes are not those of its definition.
void check_signature(const Node& node);

/// Whether the node gives the same outputs for the same inputs, and can be evaluated outside a run.
bool is_pure(const Node& node);

}  // namespace twinrun
