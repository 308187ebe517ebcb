// FusedElementwise: a small program of elementwise operators, whose last result is the output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

/// Neighbouring positions along one axis, all of which exist.
struct Interval {
  int64_t axis, begin, end;
};

struct Chain {
  struct Link {
    std::string op;
    /// A number from 0 up is an input's. -1 - N is the result of link N. `b` is unused by an operator of one input.
    int64_t a, b;
    /// Clip's bounds, Pow's exponent, whether Gelu is approximate, or else the attributes of these names.
    double alpha = 0, beta = 0;
  };

  Chain() = default;
  explicit Chain(const NodeView& fused);
  Attributes attributes() const;

  /// For each input, the part of it that is read, unless that is all.
  std::vector<std::optional<Interval>> parts;
  std::vector<Link> links;
};

/// Whether it is one of the operators of two operands that a chain can hold.
bool is_binary_link(std::string_view op);

/// An elementwise node as a link, less its operands. Nothing for a Clip or a Pow whose other inputs are not suitable
/// constants.
std::optional<Chain::Link> link_of(const Node& node);
/// The same for the activation of a fused node, if it has one.
std::optional<Chain::Link> activation_link_of(const Node& fused);

}  // namespace twinrun
