#include "runtime/graph/kv_cache.h"

#include <algorithm>

#include "runtime/core/dtype.h"

namespace twinrun {
namespace {

bool is_growable_input(const Wire* wire) {
  return wire != nullptr && wire->producer == nullptr && !wire->is_constant() && wire->type.dims &&
         (kNumbers | kBool).contains(wire->type.dtype);
}

/// A merged decoder makes its cache in one branch, and extends it in the other.
std::optional<CacheAppend> append_in_branch(const Node& choice, const Wire* present) {
  const auto output = std::ranges::find(choice.outputs, present) - choice.outputs.begin();
  std::optional<CacheAppend> found;
  for (const std::string_view name : {"then_branch", "else_branch"}) {
    // An If inside a subgraph is not refused until it runs.
    const auto* subgraph = std::get_if<Subgraph>(choice.attribute(name));
    if (subgraph == nullptr || output >= std::ssize((*subgraph)->outputs())) return std::nullopt;
    const Graph& branch = **subgraph;
    const Wire* result = branch.outputs()[output].wire;
    if (result->type.dtype != present->type.dtype || result->type.rank() != present->type.rank()) return std::nullopt;
    const std::optional<CacheAppend> append = cache_append_of(result);
    const auto formal = std::ranges::find(branch.inputs(), append ? append->past : nullptr);
    if (!append || formal == branch.inputs().end() || found) continue;
    // The condition comes before what the branches capture.
    const Wire* past = choice.input(1 + (formal - branch.inputs().begin()));
    if (is_growable_input(past) && past->type.rank() == present->type.rank()) found = {&choice, past, append->axis};
  }
  return found;
}

}  // namespace

std::optional<CacheAppend> cache_append_of(const Wire* present) {
  // Attention's operators have each past three places after its present.
  constexpr int kPastOffset = 3;
  while (present->producer != nullptr && present->producer->is("Identity")) present = present->producer->input(0);
  const Node* node = present->producer;
  if (node == nullptr) return std::nullopt;
  if (node->is("If")) return append_in_branch(*node, present);
  const bool joins_two = node->is("Concat") && node->inputs.size() == 2;
  const bool attends = node->is("Attention") && (present == node->output(1) || present == node->output(2));
  if (!joins_two && !attends && !node->is("AppendToCache")) return std::nullopt;
  const Wire* past =
      node->input(joins_two ? 0 : kPastOffset + (std::ranges::find(node->outputs, present) - node->outputs.begin()));
  if (!is_growable_input(past)) return std::nullopt;
  const NodeView view(*node);
  return CacheAppend{node, past, view.axis(joins_two ? view.int_attr("axis", 1) : kTokenAxis, past->type.rank())};
}

std::optional<CacheAppend> kv_append_of(const Wire* present) {
  const std::optional<CacheAppend> append = cache_append_of(present);
  return append && append->past->type.rank() >= 3 ? append : std::nullopt;
}

std::vector<KvCache> kv_caches(const Graph& graph) {
  std::vector<KvCache> caches;
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    const std::optional<CacheAppend> append = kv_append_of(graph.outputs()[output].wire);
    if (!append || (*append->past->type.dims)[append->axis].is_number()) continue;
    const auto input = static_cast<size_t>(std::ranges::find(graph.inputs(), append->past) - graph.inputs().begin());
    if (input < graph.inputs().size()) caches.push_back({input, output, append->axis});
  }
  return caches;
}

bool has_kv_cache(const Graph& graph) {
  return std::ranges::any_of(graph.outputs(),
                             [](const GraphOutput& each) { return kv_append_of(each.wire).has_value(); });
}

}  // namespace twinrun
