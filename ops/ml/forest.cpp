#include "ops/ml/forest.h"

#include "ops/common/op.h"

namespace twinrun {
namespace {
bool picks_one_vote(Aggregate aggregate) { return aggregate == Aggregate::min || aggregate == Aggregate::max; }
}  // namespace

bool Branch::holds_for(double value) const {
  if (std::isnan(value)) return missing_is_true;
  switch (comparison) {
    case SplitRule::at_most: return value <= threshold;
    case SplitRule::less: return value < threshold;
    case SplitRule::at_least: return value >= threshold;
    case SplitRule::greater: return value > threshold;
    case SplitRule::equal: return value == threshold;
    case SplitRule::unequal: return value != threshold;
    case SplitRule::member: break;
  }
  return std::ranges::binary_search(members, value);
}

double Forest::empty_score() const {
  return !picks_one_vote(aggregate) ? 0 : aggregate == Aggregate::min ? kInfinity : -kInfinity;
}

void Forest::add_votes(int32_t leaf, std::span<double> row) const {
  for (int32_t vote = first_votes[leaf]; vote < first_votes[leaf + 1]; ++vote) {
    double& score = row[vote_targets[vote]];
    const double weight = vote_weights[vote];
    score = !picks_one_vote(aggregate)    ? score + weight
            : aggregate == Aggregate::min ? min_or_nan(score, weight)
                                          : max_or_nan(score, weight);
  }
}

int64_t Forest::finish(std::span<double> row) const {
  if (picks_one_vote(aggregate)) std::ranges::replace(row, empty_score(), 0.0);
  if (aggregate == Aggregate::average && !trees.empty()) {
    for (double& score : row) score /= static_cast<double>(trees.size());
  }
  for (size_t target = 0; target < base_values.size(); ++target) row[target] += base_values[target];
  // Rounded first, so that half of the votes, each of them rounded already, make a tie.
  if (has_lone_score) fill_both_classes(static_cast<float>(row[0]), lone_score_is_probability, row);
  const int64_t winner = top_class(row);
  apply(transform, row);
  return winner;
}

void Forest::require_features(const NodeView& node, int64_t count) const {
  if (count < least_features) node.fail("its input has {} features, but the trees read {}", count, least_features);
}

}  // namespace twinrun
