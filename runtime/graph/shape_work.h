#pragma once

#include <unordered_set>

#include "runtime/graph/graph.h"

namespace twinrun {

/// The nodes of a graph whose results are known as soon as its inputs' shapes are.
class ShapeWork {
 public:
  explicit ShapeWork(const Graph& graph);

  bool follows_from_shapes(const Node& node) const { return from_shapes_.contains(&node); }
  /// Of those, the ones that give a few numbers or a list of positions, and all that lead to them. They stay on the
  /// host, so that no run waits for a device to learn a size.
  bool is_size_arithmetic(const Node& node) const { return on_sizes_.contains(&node); }

 private:
  std::unordered_set<const Node*> from_shapes_, on_sizes_;
};

}  // namespace twinrun
