#include "runtime/execution/partitioning.h"

#include <algorithm>
#include <list>
#include <unordered_map>

#include "runtime/execution/requests.h"
#include "runtime/graph/partition.h"

namespace twinrun {
namespace {

constexpr size_t kLongestChain = 16;

struct Group {
  const Backend* backend = nullptr;
  Grouping grouping = Grouping::alone;
  std::vector<const Node*> nodes;
};

class Grouper {
 public:
  /// `wish` is a group without nodes.
  void add(const Node& node, const Group& wish) {
    Group* group = wish.grouping == Grouping::chains ? chain_before(node, wish.backend) : nullptr;
    if (wish.grouping == Grouping::partitions && open_ != nullptr && open_->backend == wish.backend) group = open_;
    // A group runs in the place of its last node, so it can grow only while nothing else has read from it.
    if (group != open_ && std::ranges::any_of(node.inputs, [&](const Wire* wire) { return group_of(wire) == open_; }))
      open_ = nullptr;
    if (wish.backend == nullptr) return;
    if (group == nullptr) group = &groups.emplace_back(wish);
    if (wish.grouping == Grouping::partitions) open_ = group;
    group->nodes.push_back(&node);
    members_[&node] = group;
  }

  std::list<Group> groups;

 private:
  Group* group_of(const Wire* wire) const {
    const auto found = members_.find(wire != nullptr ? wire->producer : nullptr);
    return found != members_.end() ? found->second : nullptr;
  }

  Group* chain_before(const Node& node, const Backend* backend) const {
    for (const Wire* wire : node.inputs) {
      Group* chain = group_of(wire);
      if (chain != nullptr && chain->backend == backend && chain->grouping == Grouping::chains &&
          chain->nodes.size() < kLongestChain && wire->producer->outputs.size() == 1 && node.outputs.size() == 1 &&
          std::cmp_equal(wire->use_count(), std::ranges::count(node.inputs, wire)) && wire->type.dims &&
          wire->type.dims == node.output()->type.dims)
        return chain;
    }
    return nullptr;
  }

  std::unordered_map<const Node*, Group*> members_;
  Group* open_ = nullptr;
};

Group wish_for(const KernelRequest& request, const Backends& backends) {
  for (const auto& backend : backends) {
    const Grouping grouping = backend->grouping(request);
    if (grouping == Grouping::unknown) break;
    if (grouping != Grouping::refused) return {backend.get(), grouping};
  }
  return {};
}

}  // namespace

void partition(Graph& graph, const Backends& backends, const SessionOptions& options, const CompileHooks& hooks) {
  const ShapeWork shape_work(graph);
  Grouper grouper;
  for (const Node& node : graph.nodes()) {
    const std::vector<Placement> placements(node.inputs.size());
    const KernelRequest request(node, placements, terms_for(node, options, hooks, shape_work));
    Group wish = wish_for(request, backends);
    if (!hooks.groups_nodes) wish.grouping = Grouping::alone;
    grouper.add(node, wish);
  }
  if (grouper.groups.empty()) return;
  for (const auto& [backend, grouping, nodes] : grouper.groups) {
    // Even a single node: the runtime would otherwise work out itself what it can from shapes and constants.
    if (nodes.size() > 1 || backend->is_opaque())
      make_partition(graph, nodes, {{"backend", backend->name()}, {"opaque", int64_t{backend->is_opaque() ? 1 : 0}}});
  }
  graph.remove_unused_nodes();
}

}  // namespace twinrun
