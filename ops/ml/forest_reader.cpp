// Reads and checks the two encodings of trees in attributes.
#include <numeric>
#include <unordered_map>

#include "ops/common/op.h"
#include "ops/ml/forest.h"

namespace twinrun {
namespace {

constexpr int64_t kMostIndex = std::numeric_limits<int32_t>::max();

bool is_classifier(const NodeView& node) { return node.node().op() == "TreeEnsembleClassifier"; }

int32_t checked(const NodeView& node, std::string_view attribute, int64_t value, int64_t limit) {
  if (value < 0 || value >= limit) node.fail("'{}' holds {}; expected 0 to {}", attribute, value, limit - 1);
  return static_cast<int32_t>(value);
}

/// Attributes that hold one value for each node, or for each vote.
class Columns {
 public:
  Columns(const NodeView& node, std::string_view first) : node_(node), size_(std::ssize(node.ints_attr(first))) {}

  int64_t size() const { return size_; }
  const std::vector<int64_t>& ints(std::string_view name) const {
    require_length(node_, name, node_.ints_attr(name).size(), size_);
    return node_.ints_attr(name);
  }
  /// All zeros where the attribute is absent.
  std::vector<int64_t> flags(std::string_view name) const {
    return node_.ints_attr(name).empty() ? std::vector<int64_t>(size_) : ints(name);
  }
  template <class T>
  std::vector<T> full(std::string_view name, std::vector<T> values) const {
    require_length(node_, name, values.size(), size_);
    return values;
  }

 private:
  NodeView node_;
  int64_t size_;
};

/// A list of floats, which from opset 3 may come as a tensor instead.
std::vector<double> numbers(const NodeView& node, const std::string& name) {
  const std::string as_tensor = name + "_as_tensor";
  if (!node.has_attr(as_tensor)) return node.floats_attr(name);
  if (!node.floats_attr(name).empty()) node.fail("it has both '{}' and '{}'; expected one of them", name, as_tensor);
  return to_doubles(node.tensor_attr(as_tensor));
}

/// The encoding of TreeEnsembleRegressor and TreeEnsembleClassifier: nodes are known by the ids of tree and node.
class IdReader {
 public:
  IdReader(const NodeView& node, Forest& forest) : node_(node), forest_(forest) {}

  void read() {
    const int32_t leaf_count = read_nodes();
    read_votes(is_classifier(node_) ? "class_" : "target_", leaf_count);
    forest_.transform = post_transform_of(node_);
    constexpr Aggregate kAggregates[] = {Aggregate::sum, Aggregate::average, Aggregate::min, Aggregate::max};
    forest_.aggregate = kAggregates[node_.choice_attr("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
    forest_.base_values = numbers(node_, "base_values");

    const bool is_binary = is_classifier(node_) && forest_.target_count == 2;
    const size_t base_count = forest_.base_values.size();
    if (base_count > (is_binary ? 1 : 0)) require_length(node_, "base_values", base_count, forest_.target_count);
    forest_.has_lone_score = is_binary && base_count < 2 && std::ranges::count(forest_.vote_targets, 1) == 0;
    forest_.lone_score_is_probability =
        suits_probabilities(forest_.transform) &&
        std::ranges::all_of(forest_.vote_weights, [](double weight) { return weight >= 0; });
  }

 private:
  /// Returns the number of leaves. The first node of each tree is its root.
  int32_t read_nodes() {
    const Columns nodes(node_, "nodes_nodeids");
    const auto &trees = nodes.ints("nodes_treeids"), &ids = nodes.ints("nodes_nodeids");
    const auto& modes = node_.strings_attr("nodes_modes");
    require_length(node_, "nodes_modes", modes.size(), nodes.size());
    int32_t branch_count = 0, leaf_count = 0;
    for (int64_t i = 0; i < nodes.size(); ++i) {
      const TreeLink link = modes[i] == "LEAF" ? ~leaf_count++ : branch_count++;
      auto& links = links_[trees[i]];
      if (links.empty()) forest_.trees.push_back({link});
      if (!links.emplace(ids[i], link).second) node_.fail("tree {} has two nodes with the id {}", trees[i], ids[i]);
    }

    const auto &if_true = nodes.ints("nodes_truenodeids"), &if_false = nodes.ints("nodes_falsenodeids");
    const auto& features = nodes.ints("nodes_featureids");
    const std::vector<int64_t> missing_is_true = nodes.flags("nodes_missing_value_tracks_true");
    const std::vector<double> thresholds = nodes.full("nodes_values", numbers(node_, "nodes_values"));
    forest_.branches.reserve(branch_count);
    for (int64_t i = 0; i < nodes.size(); ++i) {
      if (modes[i] == "LEAF") continue;
      forest_.branches.push_back({.feature = features[i],
                                  .comparison = comparison_named(modes[i]),
                                  .missing_is_true = missing_is_true[i] != 0,
                                  .threshold = thresholds[i],
                                  .if_true = find(trees[i], if_true[i]),
                                  .if_false = find(trees[i], if_false[i])});
    }
    return leaf_count;
  }

  /// Votes at a branch, which old converters wrote, never count.
  void read_votes(const std::string& prefix, int32_t leaf_count) {
    const std::string ids_name = prefix + "ids", weights_name = prefix + "weights";
    const Columns votes(node_, ids_name);
    const auto &trees = votes.ints(prefix + "treeids"), &nodes = votes.ints(prefix + "nodeids");
    const auto& targets = votes.ints(ids_name);
    const std::vector<double> weights = votes.full(weights_name, numbers(node_, weights_name));
    std::vector<TreeLink> voters(votes.size());
    std::vector<int32_t> next(leaf_count + 1);
    for (int64_t i = 0; i < votes.size(); ++i) {
      voters[i] = find(trees[i], nodes[i]);
      if (voters[i] < 0) ++next[~voters[i] + 1];
    }
    std::partial_sum(next.begin(), next.end(), next.begin());
    forest_.first_votes = next;
    forest_.vote_targets.resize(next.back());
    forest_.vote_weights.resize(next.back());
    for (int64_t i = 0; i < votes.size(); ++i) {
      if (voters[i] >= 0) continue;
      const int32_t vote = next[~voters[i]]++;
      forest_.vote_targets[vote] = checked(node_, ids_name, targets[i], forest_.target_count);
      forest_.vote_weights[vote] = weights[i];
    }
  }

  SplitRule comparison_named(std::string_view mode) const {
    constexpr std::string_view kModes[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                           "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    const auto* found = std::ranges::find(kModes, mode);
    if (found == std::end(kModes)) node_.fail("the mode '{}' is not supported; use LEAF, {}", mode, join(kModes));
    return static_cast<SplitRule>(found - kModes);
  }

  TreeLink find(int64_t tree, int64_t id) {
    const auto& links = links_[tree];
    const auto found = links.find(id);
    if (found == links.end()) node_.fail("tree {} has no node {}", tree, id);
    return found->second;
  }

  NodeView node_;
  Forest& forest_;
  std::unordered_map<int64_t, std::unordered_map<int64_t, TreeLink>> links_;
};

/// The sets follow one another in the order of their branches, each ended by a NaN.
void read_members(const NodeView& node, Forest& forest) {
  std::vector<double> values;
  if (node.has_attr("membership_values")) values = to_doubles(node.tensor_attr("membership_values"));
  auto next = values.begin();
  for (Branch& branch : forest.branches) {
    if (branch.comparison != SplitRule::member) continue;
    if (next == values.end()) node.fail("'membership_values' has fewer sets than there are branches that test one");
    const auto end = std::find_if(next, values.end(), [](double value) { return std::isnan(value); });
    branch.members.assign(next, end);
    std::ranges::sort(branch.members);
    next = end == values.end() ? end : end + 1;
  }
}

/// The encoding of TreeEnsemble: branches and leaves are known by their positions.
void read_by_position(const NodeView& node, Forest& forest) {
  const Columns leaves(node, "leaf_targetids"), nodes(node, "nodes_featureids");
  forest.vote_weights = leaves.full("leaf_weights", to_doubles(node.tensor_attr("leaf_weights")));
  for (int64_t target : leaves.ints("leaf_targetids")) {
    forest.vote_targets.push_back(checked(node, "leaf_targetids", target, forest.target_count));
  }
  forest.first_votes.resize(leaves.size() + 1);
  std::iota(forest.first_votes.begin(), forest.first_votes.end(), 0);

  const auto links = [&](std::string_view ids_name, std::string_view leafs_name) {
    const auto &ids = nodes.ints(ids_name), &is_leaf = nodes.ints(leafs_name);
    std::vector<TreeLink> result(nodes.size());
    for (int64_t i = 0; i < nodes.size(); ++i) {
      result[i] = is_leaf[i] != 0 ? ~checked(node, ids_name, ids[i], leaves.size())
                                  : checked(node, ids_name, ids[i], nodes.size());
    }
    return result;
  };
  const std::vector<TreeLink> if_true = links("nodes_truenodeids", "nodes_trueleafs");
  const std::vector<TreeLink> if_false = links("nodes_falsenodeids", "nodes_falseleafs");
  const auto& features = nodes.ints("nodes_featureids");
  const std::vector<int64_t> modes = nodes.full("nodes_modes", to_ints(node.tensor_attr("nodes_modes")));
  const std::vector<int64_t> missing_is_true = nodes.flags("nodes_missing_value_tracks_true");
  const std::vector<double> thresholds = nodes.full("nodes_splits", to_doubles(node.tensor_attr("nodes_splits")));
  for (int64_t i = 0; i < nodes.size(); ++i) {
    forest.branches.push_back({.feature = features[i],
                               .comparison = static_cast<SplitRule>(checked(node, "nodes_modes", modes[i], 7)),
                               .missing_is_true = missing_is_true[i] != 0,
                               .threshold = thresholds[i],
                               .if_true = if_true[i],
                               .if_false = if_false[i]});
  }
  read_members(node, forest);
  for (int64_t root : node.ints_attr("tree_roots")) {
    forest.trees.push_back({checked(node, "tree_roots", root, nodes.size())});
  }
  const auto choice = [&](std::string_view name, int64_t fallback, int64_t count) {
    return checked(node, name, node.int_attr(name, fallback), count);
  };
  forest.aggregate = static_cast<Aggregate>(choice("aggregate_function", 1, 4));
  forest.transform = static_cast<PostTransform>(choice("post_transform", 0, 5));
}

/// Refuses a cycle. It keeps its own stack, since a tree may be as deep as it has nodes.
void measure_depths(const NodeView& node, Forest& forest) {
  constexpr int kUnseen = -1, kOnPath = -2;
  std::vector<int> depths(forest.branches.size(), kUnseen);
  const auto depth_at = [&](TreeLink link) { return link < 0 ? 0 : depths[link]; };
  std::vector<TreeLink> path;
  for (Tree& tree : forest.trees) {
    if (depth_at(tree.root) == kUnseen) path.push_back(tree.root);
    while (!path.empty()) {
      const Branch& branch = forest.branches[path.back()];
      depths[path.back()] = kOnPath;
      const int first = depth_at(branch.if_true), second = depth_at(branch.if_false);
      if (first == kOnPath || second == kOnPath) node.fail("the branches of a tree form a cycle");
      if (first == kUnseen || second == kUnseen) {
        path.push_back(first == kUnseen ? branch.if_true : branch.if_false);
      } else {
        depths[path.back()] = 1 + std::max(first, second);
        path.pop_back();
      }
    }
    tree.depth = depth_at(tree.root);
  }
}

}  // namespace

int64_t forest_target_count(const NodeView& node) {
  if (is_classifier(node)) return class_labels(node).size();
  const int64_t count = node.int_attr("n_targets");
  if (count < 1 || count > kMostIndex) node.fail("'n_targets' is {}; expected 1 to {}", count, kMostIndex);
  return count;
}

Forest read_forest(const NodeView& node) {
  Forest forest{.target_count = forest_target_count(node)};
  if (node.node().op() == "TreeEnsemble") {
    read_by_position(node, forest);
  } else {
    IdReader(node, forest).read();
  }
  measure_depths(node, forest);
  for (const Branch& branch : forest.branches) {
    checked(node, "nodes_featureids", branch.feature, kMostIndex);
    forest.least_features = std::max(forest.least_features, branch.feature + 1);
  }
  return forest;
}

}  // namespace twinrun
