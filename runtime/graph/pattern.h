// Describes a piece of graph, and finds it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

struct Pattern {
  enum class Kind : uint8_t { any, scalar, op };
  Kind kind = Kind::any;
  std::string_view name;  ///< Under which the match records the wire. Two patterns of one name must match one wire.
  std::string_view op;
  std::vector<Pattern> inputs;
  double value = 0;

  Pattern as(std::string_view label) const {
    Pattern named = *this;
    named.name = label;
    return named;
  }
};

namespace pattern {

inline Pattern any(std::string_view name = {}) { return {.name = name}; }
/// A constant of one element and rank 0 or 1, within two float32 roundings of `value`, or one of the type that it was
/// stored in.
inline Pattern scalar(double value) { return {.kind = Pattern::Kind::scalar, .value = value}; }
/// The first output of a node whose first inputs match `inputs`. Add and Mul match in either order.
inline Pattern op(std::string_view name, std::vector<Pattern> inputs = {}) {
  return {.kind = Pattern::Kind::op, .op = name, .inputs = std::move(inputs)};
}

}  // namespace pattern

inline Pattern operator+(Pattern a, Pattern b) { return pattern::op("Add", {std::move(a), std::move(b)}); }
inline Pattern operator-(Pattern a, Pattern b) { return pattern::op("Sub", {std::move(a), std::move(b)}); }
inline Pattern operator*(Pattern a, Pattern b) { return pattern::op("Mul", {std::move(a), std::move(b)}); }
inline Pattern operator/(Pattern a, Pattern b) { return pattern::op("Div", {std::move(a), std::move(b)}); }

struct Match {
  std::vector<std::pair<std::string_view, Wire*>> wires;
  std::vector<Node*> nodes;   ///< The root first.
  std::vector<Wire*> leaves;  ///< What the `any` patterns matched.

  /// Null if the pattern has no such name.
  Wire* find(std::string_view name) const;
  /// A value inside the match that is needed outside it, so that its node could not be removed; or null.
  const Wire* escaping_value() const;
};

/// Every way in which `pattern` matches with `root` as its last node.
std::vector<Match> find_matches(const Pattern& pattern, Node& root);

}  // namespace twinrun
