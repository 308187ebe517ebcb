// The trees of TreeEnsemble, TreeEnsembleRegressor and TreeEnsembleClassifier, in one form.
#pragma once

#include <span>
#include <vector>

#include "ops/ml/scores.h"

namespace twinrun {

/// Both are numbered as TreeEnsemble numbers them.
enum class SplitRule : uint8_t { at_most, less, at_least, greater, equal, unequal, member };
enum class Aggregate : uint8_t { average, sum, min, max };

/// The position of a branch, or the complement (~) of the number of a leaf.
using TreeLink = int32_t;

struct Branch {
  int64_t feature = 0;
  SplitRule comparison = SplitRule::at_most;
  bool missing_is_true = false;
  double threshold = 0;
  std::vector<double> members;  ///< Sorted.
  TreeLink if_true = 0, if_false = 0;

  bool holds_for(double value) const;
};

struct Tree {
  TreeLink root = 0;
  int depth = 0;  ///< The most branches on the way to a leaf.
};

/// Every link and target is in range, and every walk ends. Branches may share what lies below them.
struct Forest {
  std::vector<Tree> trees;
  std::vector<Branch> branches;
  /// Leaf `i` casts the votes from `first_votes[i]` up to `first_votes[i + 1]`.
  std::vector<int32_t> first_votes, vote_targets;
  std::vector<double> vote_weights;

  int64_t target_count = 0;
  int64_t least_features = 0;
  Aggregate aggregate = Aggregate::sum;
  std::vector<double> base_values;
  PostTransform transform = PostTransform::none;
  /// Converters give a classifier of two classes one score, that of the second class, and number it 0.
  bool has_lone_score = false;
  bool lone_score_is_probability = false;

  int32_t leaf_count() const { return static_cast<int32_t>(first_votes.size()) - 1; }
  /// What every score of a row starts as.
  double empty_score() const;
  void add_votes(int32_t leaf, std::span<double> row) const;
  /// Turns a row of gathered votes into the operator's scores, and returns the class that wins.
  int64_t finish(std::span<double> row) const;
  /// Fails if rows of this length lack a feature that a branch reads.
  void require_features(const NodeView& node, int64_t count) const;
};

/// The scores in each row of the result. Unlike `read_forest`, it takes no longer for a larger forest.
int64_t forest_target_count(const NodeView& node);
Forest read_forest(const NodeView& node);

}  // namespace twinrun
