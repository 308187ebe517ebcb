// twinrun::Partition is a node that stands for several, which its `body` holds together with their constants.
#pragma once

#include <span>

#include "runtime/graph/graph.h"

namespace twinrun {

inline bool is_partition(const Node& node) { return node.is("Partition"); }

/// A copy of some nodes as a graph of their own, and the wires that its inputs and outputs stand for.
struct Excerpt {
  Graph graph;
  std::vector<Wire*> inputs, outputs;
};

/// `nodes` are in running order. The outputs are what anything else reads.
Excerpt excerpt_of(std::span<const Node* const> nodes, const OpRegistry& ops);

/// Puts a Partition in the place of the last of `nodes`, so no other node before that may read one of them.
/// The nodes stay, unused.
void make_partition(Graph& graph, std::span<const Node* const> nodes, Attributes attributes);

}  // namespace twinrun
