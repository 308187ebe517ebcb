// Einstein summation, as a chain of matmuls.
#pragma once

#include <string>
#include <vector>

#include "runtime/graph/expansion.h"

namespace twinrun {

/// One character for each axis. The axes under an ellipsis get characters that are no letters.
using Labels = std::string;

struct Equation {
  std::vector<Labels> inputs;
  Labels output;

  /// The labels of the output and of the inputs from number `first` on.
  Labels needed_from(size_t first) const;
};

Equation parse_equation(const NodeView& node, const std::vector<int>& ranks);

/// The labels that are among `others`, or that are not: in order, each once.
Labels among(const Labels& labels, const Labels& others);
Labels except(const Labels& labels, const Labels& others);

/// A product of two operands, as [batch, rows, summed] × [batch, summed, columns].
struct Contraction {
  Contraction(const Labels& a, const Labels& b, const Labels& kept);
  Labels result() const { return batch + rows + columns; }

  Labels batch, rows, columns, summed;
};

/// Declines diagonals, unknown ranks, and types in which a product's intermediate results would lose too much.
std::vector<Wire*> expand_einsum(Expansion& e);

}  // namespace twinrun
