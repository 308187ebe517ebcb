// The only way in which a loaded graph changes. Every change has a name and a number, and keeps its source nodes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/graph/expansion.h"
#include "runtime/graph/pattern.h"

namespace twinrun {

/// One match of a rewrite's pattern, and the means to write its replacement. It views the match's last node.
class Patch : public Expansion {
 public:
  Patch(Graph& graph, const Match& match);

  Wire* operator[](std::string_view name) const { return match_->find(name); }
  /// The node that produces the named wire.
  const Node& producer(std::string_view name) const { return *match_->find(name)->producer; }

 private:
  const Match* match_;
};

/// The wires that replace the root's outputs, or the reason why the match must stay as it is.
struct Outcome {
  Outcome() = default;
  Outcome(Wire* replacement) : replacements{replacement} {}
  Outcome(std::vector<Wire*> wires) : replacements(std::move(wires)) {}

  std::vector<Wire*> replacements;
  std::string reason;  ///< Logged as a near miss, unless it is empty.
};

template <class... Args>
Outcome decline(Format<Args...> format, const Args&... args) {
  Outcome outcome;
  outcome.reason = message(format, args...);
  return outcome;
}

struct Rewrite {
  std::string name;
  /// Alternatives. `any()` offers every node. A match is passed over if a value inside it is needed outside.
  std::vector<Pattern> patterns;
  /// Checks the conditions first, and adds nodes only if they hold.
  std::function<Outcome(Patch&)> apply;
  /// Sees the whole graph before each sweep.
  std::function<void(const Graph&)> survey;
  /// It meets each node after all that read it. It is alone in its pass, and puts one node in the root's place.
  bool goes_backward = false;
};

/// Rewrites that are tried together, node by node, until none applies. Later passes see only their result.
using RewritePass = std::vector<Rewrite>;

inline RewritePass joined(std::initializer_list<RewritePass> parts) {
  RewritePass pass;
  for (const RewritePass& part : parts) pass.insert(pass.end(), part.begin(), part.end());
  return pass;
}

struct AppliedRewrite {
  int number = 0;  ///< From 1, across the model and its subgraphs.
  std::string name;
  std::vector<std::string> nodes;  ///< The source nodes of the match.
};

/// Appends to `applied`, whose length gives the next number, until that has `limit` entries.
void apply_rewrites(Graph& graph, const RewritePass& pass, std::vector<AppliedRewrite>& applied,
                    size_t limit = SIZE_MAX);

}  // namespace twinrun
