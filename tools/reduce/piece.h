// A small model with its values, open to editing.
#pragma once

#include <optional>
#include <vector>

#include "runtime/graph/graph.h"
#include "twinrun/model.h"

namespace twinrun {

/// Its wires belong to the graph that it was taken from, and serve only to say what is connected to what.
struct Piece {
  struct Leaf {
    const Wire* wire = nullptr;
    Value value;
    bool is_constant = false;
    /// For an input that is declared with symbols, rather than with the sizes of its value.
    std::optional<Dims> dims;
  };

  std::vector<Leaf> leaves;
  std::vector<Node> nodes;
  std::vector<const Wire*> outputs;

  /// The values of the leaves that are not constants.
  std::vector<Value> inputs() const;
};

/// Throws ModelError if the nodes do not fit together.
Model assemble(const Piece& piece);

/// The first or the last elements along each axis.
Tensor cropped(const Tensor& tensor, const Shape& shape, bool keeps_end = false);

}  // namespace twinrun
