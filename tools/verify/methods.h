#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "runtime/execution/plan.h"
#include "runtime/graph/error_context.h"

namespace twinrun {

/// How the steps so far have computed the model's matmuls. A later step's check replays a matmul too, if the plan
/// holds no value between the two, or has merged it with its duplicate.
class Methods {
 public:
  /// `source` is the graph of the model that the step's plan was made from.
  void note(const Step& step, const Graph& source, const Precisions& precisions);
  /// Null for plain sums in the node's own types.
  const Method* of(const Node& node) const;

 private:
  void number_nodes(const Graph& graph);

  /// By the id of the source node, and by its number.
  std::map<int, std::optional<Method>> by_id_;
  std::unordered_map<size_t, Method> by_number_;
  /// Nodes that compute the same from the same have the same number.
  std::unordered_map<const Node*, size_t> numbers_;
  std::multimap<int, size_t> numbers_by_id_;
  std::set<const Graph*> numbered_;
};

}  // namespace twinrun
