#include "runtime/graph/rewriter.h"

#include "runtime/core/log.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// A sweep goes in running order and so follows most chains to their end. This only stops rewrites that undo each
/// other.
constexpr int kMostSweeps = 16;

void commit(Graph& graph, Node& root, const std::vector<Wire*>& replacements) {
  for (size_t i = 0; i < root.outputs.size(); ++i) {
    Wire* old = root.outputs[i];
    if (old == nullptr || old->use_count() == 0) continue;
    Wire* replacement = replacements.at(i);
    if (replacement->name.empty()) replacement->name = old->name;
    if (replacement->origin == nullptr && replacement->use_count() == 0) replacement->origin = old->origin;
    // Later nodes know the old wire's symbols, not those that inference has just made up.
    if (replacement->use_count() == 0 && replacement->producer != nullptr && !replacement->type.shape() &&
        old->type.dims) {
      replacement->type.dims = old->type.dims;
    }
    graph.replace_uses(old, replacement);
  }
  graph.remove_if_unused(root);
}

bool try_match(Graph& graph, const Rewrite& rewrite, const Match& match, std::vector<AppliedRewrite>& applied) {
  Node& root = *match.nodes.front();
  if (const Wire* needed = match.escaping_value()) {
    log_debug("{} leaves {}: '{}' is needed elsewhere", rewrite.name, root.label(), needed->name);
    return false;
  }
  const int number = static_cast<int>(applied.size()) + 1;
  Patch patch(graph, match);
  patch.record_rewrite(number);
  const Outcome outcome = rewrite.apply(patch);
  if (outcome.replacements.empty()) {
    if (!outcome.reason.empty()) log_debug("{} leaves {}: {}", rewrite.name, root.label(), outcome.reason);
    return false;
  }
  AppliedRewrite& record = applied.emplace_back(number, rewrite.name);
  for (const Node* node : match.nodes) {
    for (const SourceNode& source : node->sources) record.nodes.push_back(source.name);
  }
  log_debug("rewrite {}, {}: {}", number, rewrite.name, record.nodes);
  commit(graph, root, outcome.replacements);
  return true;
}

bool try_node(Graph& graph, Node& node, const RewritePass& pass, std::vector<AppliedRewrite>& applied) {
  for (const Rewrite& rewrite : pass) {
    for (const Pattern& pattern : rewrite.patterns) {
      for (const Match& match : find_matches(pattern, node)) {
        if (try_match(graph, rewrite, match, applied)) return true;
      }
    }
  }
  return false;
}

}  // namespace

Patch::Patch(Graph& graph, const Match& match)
    : Expansion(graph, *match.nodes.front(), match.nodes.front()), match_(&match) {
  for (size_t i = 1; i < match.nodes.size(); ++i) absorb(*match.nodes[i]);
}

void apply_rewrites(Graph& graph, const RewritePass& pass, std::vector<AppliedRewrite>& applied, size_t limit) {
  std::list<Node>& nodes = graph.nodes();
  bool changed = !pass.empty();
  for (int sweep = 0; changed && sweep < kMostSweeps; ++sweep) {
    changed = false;
    for (const Rewrite& rewrite : pass) {
      if (rewrite.survey) rewrite.survey(graph);
    }
    // A patch adds and removes nodes only up to its root, so the next node survives it.
    const bool goes_backward = pass.front().goes_backward;
    for (auto next = goes_backward ? nodes.end() : nodes.begin();
         next != (goes_backward ? nodes.begin() : nodes.end()) && applied.size() < limit;) {
      check_limits();
      Node& node = goes_backward ? *std::prev(next) : *next;
      if (!goes_backward) ++next;
      changed = try_node(graph, node, pass, applied) || changed;
      if (goes_backward) --next;
    }
    graph.remove_unused_nodes();
  }
}

}  // namespace twinrun
