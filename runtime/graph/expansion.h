// Writes a computation as new nodes: for an operator's decomposition, and for a rewrite's replacement.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace twinrun {

/// Adds nodes that stand for the node that it views. They have the newest opset's meaning.
class Expansion : public NodeView {
 public:
  /// The nodes go before `before`, or last if that is null.
  Expansion(Graph& graph, const Node& original, const Node* before)
      : NodeView(original),
        graph_(&graph),
        before_(before),
        sources_(original.sources),
        rewrites_(original.rewrites),
        arithmetic_(original.arithmetic) {}

  Graph& graph() const { return *graph_; }

  /// The original node's inputs. `input` fails for one that is left out; `node().input(i)` gives null.
  bool has_input(int index) const { return node().input(index) != nullptr; }
  bool has_output(int index) const { return node().output(index) != nullptr; }
  Wire* input(int index) const;

  /// `op` is a standard operator, or "domain::Name". A null input is one that is left out.
  Wire* add(std::string_view op, std::vector<Wire*> inputs, Attributes attributes = {});
  std::vector<Wire*> add_multiple(std::string_view op, std::vector<Wire*> inputs, int output_count,
                                  Attributes attributes = {});
  /// The same operator, opset and attributes as `model`, on other inputs.
  std::vector<Wire*> add_like(const Node& model, std::vector<Wire*> inputs);

  Wire* constant(const Tensor& tensor);
  /// An int64 vector.
  Wire* ints(const std::vector<int64_t>& values);
  /// A scalar of the element type of `like`.
  Wire* scalar_like(Wire* like, double value);

  /// Makes the nodes that are added from now on stand for `other` too.
  void absorb(const Node& other);
  void record_rewrite(int number) { rewrites_.push_back(number); }
  void record_arithmetic(Arithmetic arithmetic) { arithmetic_ = arithmetic; }

 private:
  std::vector<Wire*> add_node(Node node, int output_count);

  Graph* graph_;
  const Node* before_;
  std::vector<SourceNode> sources_;
  std::vector<int> rewrites_;
  Arithmetic arithmetic_;
};

/// Adds `node`, or its decomposition if its operator has no reference kernel. Returns the wires of its outputs.
std::vector<Wire*> add_or_expand(Graph& graph, Node node, const Node* before = nullptr);

/// Applies the `expand` of the viewed node's operator. The result has a wire for each output that the node has.
std::vector<Wire*> expand(Expansion& expansion);

}  // namespace twinrun
