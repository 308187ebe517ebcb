// Nodes that stand for several, which their `body` holds together with their constants. A plug-in asks for a
// twinrun::Partition, and may do with it as it likes. A twinrun::FusedGroup is a fusion of Twinrun's own.
#pragma once

#include <functional>
#include <span>

#include "runtime/graph/graph.h"
#include "runtime/graph/shape_context.h"

namespace twinrun {

inline bool is_partition(const Node& node) { return node.is("Partition"); }
inline bool is_group(const Node& node) { return is_partition(node) || node.is("FusedGroup"); }

/// A copy of some nodes as a graph of their own, and the wires that its inputs and outputs stand for.
struct Excerpt {
  Graph graph;
  std::vector<Wire*> inputs, outputs;
};

/// `nodes` are in running order. Unless `outputs` are given, they are what anything else reads.
Excerpt excerpt_of(std::span<const Node* const> nodes, const OpRegistry& ops, std::span<Wire* const> outputs = {});

/// Applies the shape rules of a group's body to the group's inputs, and shows each to `visit`. Returns the outputs.
std::vector<Type> infer_body(const ShapeContext& group, const std::function<void(const ShapeContext&)>& visit);

/// Puts a Partition in the place of the last of `nodes`, so no other node before that may read one of them.
/// The nodes stay, unused.
void make_partition(Graph& graph, std::span<const Node* const> nodes, Attributes attributes);

}  // namespace twinrun
