// Tree ensembles, and the ZipMap that follows a classifier.
//
// A walk down a tree is a chain of dependent loads, with turns that no processor can predict. So a step here has no
// jump, and a row goes down a group of trees at once, which lets their loads overlap.
#include <array>

#include "backends/cpu/kernel_table.h"
#include "ops/common/op.h"
#include "ops/ml/forest.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

constexpr int64_t kTreesPerGroup = 16;
/// These rows go through one group before the next, so that a forest too large for the cache is read once for all.
constexpr int64_t kRowsPerBlock = 1024;
constexpr int kStepsBetweenChecks = 4;

/// A branch, turned into the test "feature > threshold"; or a leaf, which leads to itself.
template <class T>
struct PackedNode {
  T threshold = 0;
  uint32_t feature : 30 = 0;
  uint32_t missing_is_greater : 1 = 0;
  /// No threshold expresses the test. The forest's own branch decides, and true counts as greater.
  uint32_t is_irregular : 1 = 0;
  std::array<uint32_t, 2> next{};
};
constexpr int64_t kMostFeatures = int64_t{1} << 30;

/// The largest T that is below `limit`, or with `may_equal` not above it.
template <class T>
T largest_below(double limit, bool may_equal) {
  const auto nearest = static_cast<T>(limit);
  const bool fits = may_equal ? nearest <= limit : nearest < limit;
  return fits ? nearest : std::nextafter(nearest, -std::numeric_limits<T>::infinity());
}

/// For features of type T. It sums the votes in float64 and in the interpreter's order, so near ties fall alike.
template <class T>
class PackedForest {
 public:
  explicit PackedForest(Forest forest) : forest_(std::move(forest)), first_leaf_(forest_.branches.size()) {
    nodes_.reserve(first_leaf_ + forest_.leaf_count());
    for (const Branch& branch : forest_.branches) nodes_.push_back(packed(branch));
    for (int32_t leaf = 0; leaf < forest_.leaf_count(); ++leaf) nodes_.push_back({.next = {at(~leaf), at(~leaf)}});
    has_irregular_nodes_ = std::ranges::any_of(nodes_, [](const auto& node) { return node.is_irregular != 0; });
    if (!has_irregular_nodes_) forest_.branches = std::vector<Branch>();
    dense_width_ = dense_width();

    const int64_t trees = std::ssize(forest_.trees);
    groups_.resize(ceil_div(trees, kTreesPerGroup));
    for (int64_t i = 0; i < trees; ++i) {
      Group& group = groups_[i * std::ssize(groups_) / trees];
      group.roots[group.size++] = at(forest_.trees[i].root);
      group.depth = std::max(group.depth, forest_.trees[i].depth);
      work_per_row_ += int64_t{4} * (forest_.trees[i].depth + 1);
    }
  }

  const Forest& forest() const { return forest_; }

  /// Calls `store(row number, class, scores)` for each row of `x`.
  template <class Store>
  void predict(const T* x, int64_t rows, int64_t features, const Store& store) const {
    const int64_t width = forest_.target_count;
    parallel_for(rows, work_per_row_ + width, [&](int64_t begin, int64_t end) {
      std::vector<double> scores;
      for (int64_t first = begin; first < end; first += kRowsPerBlock) {
        const int64_t count = std::min(kRowsPerBlock, end - first);
        scores.assign(count * width, forest_.empty_score());
        gather_votes(x + first * features, count, features, scores.data());
        for (int64_t i = 0; i < count; ++i) {
          const std::span row = std::span(scores).subspan(i * width, width);
          store(first + i, forest_.finish(row), row);
        }
      }
    });
  }

 private:
  using Positions = std::array<uint32_t, kTreesPerGroup>;
  struct Group {
    Positions roots{};
    int size = 0, depth = 0;
  };

  uint32_t at(TreeLink link) const { return link >= 0 ? link : first_leaf_ + ~link; }

  PackedNode<T> packed(const Branch& branch) const {
    const SplitRule test = branch.comparison;
    const bool is_irregular = test >= SplitRule::equal || !(branch.threshold > -kInfinity);
    const bool true_is_greater = is_irregular || test == SplitRule::at_least || test == SplitRule::greater;
    const uint32_t if_true = at(branch.if_true), if_false = at(branch.if_false);
    return {.threshold = largest_below<T>(branch.threshold, test == SplitRule::at_most || test == SplitRule::greater),
            .feature = static_cast<uint32_t>(branch.feature),
            .missing_is_greater = branch.missing_is_true == true_is_greater,
            .is_irregular = is_irregular,
            .next = {true_is_greater ? if_false : if_true, true_is_greater ? if_true : if_false}};
  }

  /// Where the votes are summed, and every leaf votes for the targets 0, 1 and so on: how many. Otherwise 0.
  int64_t dense_width() const {
    if (forest_.aggregate > Aggregate::sum || forest_.leaf_count() == 0) return 0;
    const int64_t width = forest_.first_votes[1];
    for (int64_t leaf = 0; leaf < forest_.leaf_count(); ++leaf) {
      if (forest_.first_votes[leaf + 1] != (leaf + 1) * width) return 0;
      for (int64_t target = 0; target < width; ++target) {
        if (forest_.vote_targets[leaf * width + target] != target) return 0;
      }
    }
    return width;
  }

  void gather_votes(const T* x, int64_t rows, int64_t features, double* scores) const {
    std::array<bool, kRowsPerBlock> needs_care;
    for (int64_t row = 0; row < rows; ++row) {
      const std::span values(x + row * features, forest_.least_features);
      needs_care[row] = has_irregular_nodes_ || std::ranges::any_of(values, [](T value) { return std::isnan(value); });
    }
    for (const Group& group : groups_) {
      for (int64_t row = 0; row < rows; ++row) {
        const T* values = x + row * features;
        const Positions leaves = needs_care[row] ? walk<true>(group, values) : walk<false>(group, values);
        add_votes(std::span(leaves).first(group.size), scores + row * forest_.target_count);
      }
    }
  }

  template <bool kWithCare>
  uint32_t step(uint32_t position, const T* values) const {
    const PackedNode<T>& node = nodes_[position];
    const T value = values[node.feature];
    size_t side = std::isgreater(value, node.threshold);
    if constexpr (kWithCare) {
      side |= std::isnan(value) & node.missing_is_greater;
      if (node.is_irregular) side = forest_.branches[position].holds_for(value);
    }
    return node.next[side];
  }

  template <bool kWithCare>
  Positions walk(const Group& group, const T* values) const {
    Positions positions = group.roots;
    const std::span lanes = std::span(positions).first(group.size);
    for (int depth = 1; depth <= group.depth; ++depth) {
#pragma GCC unroll 4
      for (uint32_t& position : lanes) position = step<kWithCare>(position, values);
      if (depth % kStepsBetweenChecks == 0 && std::ranges::min(lanes) >= first_leaf_) break;
    }
    return positions;
  }

  void add_votes(std::span<const uint32_t> leaves, double* scores) const {
    if (dense_width_ == 0) {
      const std::span row(scores, forest_.target_count);
      for (uint32_t leaf : leaves) forest_.add_votes(static_cast<int32_t>(leaf - first_leaf_), row);
    }
    for (int64_t target = 0; target < dense_width_; ++target) {
      const double* weights = forest_.vote_weights.data() + target;
      double sum = scores[target];
#pragma GCC unroll 4
      for (uint32_t leaf : leaves) sum += weights[(leaf - first_leaf_) * dense_width_];
      scores[target] = sum;
    }
  }

  Forest forest_;
  uint32_t first_leaf_;
  std::vector<PackedNode<T>> nodes_;  // The branches in the forest's order, then the leaves.
  std::vector<Group> groups_;
  bool has_irregular_nodes_ = false;
  int64_t dense_width_ = 0, work_per_row_ = 0;
};

template <class T>
class ForestKernel {
 public:
  ForestKernel(const KernelRequest& request, Forest forest, bool is_classifier)
      : node_(request.node()),
        packed_(std::move(forest)),
        labels_(is_classifier ? class_labels(request).tensor() : Tensor()) {}

  /// Either output may be null.
  void run(const Tensor& input, Tensor* labels, Tensor* scores) const {
    const int64_t features = input.shape().back(), width = packed_.forest().target_count;
    if (rows_of(input) > 0) packed_.forest().require_features(node_, features);
    const Tensor widened = input.dtype() == dtype_of<T> ? Tensor() : converted(input, dtype_of<T>);
    const auto* x = static_cast<const T*>(input.dtype() == dtype_of<T> ? input.data() : widened.data());
    packed_.predict(x, rows_of(input), features, [&](int64_t row, int64_t winner, std::span<const double> values) {
      if (labels != nullptr) copy_elements(*labels, row, labels_, winner);
      if (scores != nullptr && scores->dtype() == DType::f32) {
        std::ranges::copy(values, static_cast<float*>(scores->data()) + row * width);
      } else if (scores != nullptr) {
        for (int64_t i = 0; i < width; ++i) set_double(*scores, row * width + i, values[i]);
      }
    });
  }

  std::vector<Value> labels_and_scores(const Tensor& input) const {
    Tensor labels = TensorStorage::uninitialized(labels_.dtype(), {rows_of(input)});
    Tensor scores = TensorStorage::uninitialized(DType::f32, {rows_of(input), labels_.size()});
    run(input, &labels, &scores);
    return {labels, scores};
  }

 private:
  static int64_t rows_of(const Tensor& input) { return input.rank() == 1 ? 1 : input.shape()[0]; }

  NodeView node_;
  PackedForest<T> packed_;
  Tensor labels_;
};

template <class T>
Kernel forest_kernel(const KernelRequest& request, Forest forest) {
  const bool is_classifier = request.node().op() == "TreeEnsembleClassifier";
  const auto kernel = std::make_shared<const ForestKernel<T>>(request, std::move(forest), is_classifier);
  if (request.output_type().dtype == DType::string) {
    return {.compute = [kernel](std::span<const Value* const> x) { return kernel->labels_and_scores(x[0]->tensor()); }};
  }
  const int scores = is_classifier ? 1 : 0;
  const auto run = [kernel, is_classifier, scores, has_scores = request.has_output(scores)](const RunContext& r) {
    kernel->run(r.input(0), is_classifier ? &r.output(0) : nullptr, has_scores ? &r.output(scores) : nullptr);
  };
  return {.prepare = [run](const PrepareContext&) { return Prepared{.run = run}; }};
}

Offer make_forest(const KernelRequest& request) {
  Forest forest = read_forest(request);
  if (forest.least_features > kMostFeatures) return refuse("takes no more than {} features", kMostFeatures);
  const DType dtype = request.type(0).dtype;
  return dtype == DType::f32 || dtype == DType::f16 ? forest_kernel<float>(request, std::move(forest))
                                                    : forest_kernel<double>(request, std::move(forest));
}

/// The maps of one result share their keys, and one block for their values.
Offer make_zip_map(const KernelRequest& request) {
  const auto compute = [labels = class_labels(request).tensor()](std::span<const Value* const> inputs) {
    const Tensor keys = labels.clone();
    const auto block = std::make_shared<const Tensor>(inputs[0]->tensor().clone());
    std::vector<Value> maps;
    maps.reserve(block->size() / keys.size());
    for (int64_t start = 0; start < block->size(); start += keys.size()) {
      maps.push_back(Value::map(keys, Tensor::borrow(DType::f32, keys.shape(), &block->values<float>()[start], block)));
    }
    return std::vector{Value::sequence(std::move(maps), DType::f32)};
  };
  return Kernel{.compute = compute};
}

}  // namespace

void add_tree_kernels(KernelTable& table) {
  table.add({"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"},
            {"trees.packed", kNumbers | kString, make_forest});
  table.add({"ZipMap"}, {"zipmap.shared", kFloat32, make_zip_map});
}

}  // namespace twinrun::cpu
