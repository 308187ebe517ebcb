// Tells whether a model accepts some input shapes, by its shape rules alone.
#pragma once

#include <optional>
#include <span>

#include "runtime/graph/graph.h"

namespace twinrun {

struct ShapeTrial {
  /// How many nodes accept the shapes, before the first that does not.
  size_t passed = 0;
  bool is_accepted = false;
  /// The sizes of that node's inputs, among which is often the one that it wants.
  Shape hints;
};

/// `shapes` has an entry for each input; one without a value keeps its declared type. With `enters_branches`, each
/// branch of an If that could be taken must accept them too.
ShapeTrial try_shapes(const Graph& graph, std::span<const std::optional<Shape>> shapes, bool enters_branches);

}  // namespace twinrun
