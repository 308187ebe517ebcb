// Support vector machines, laid out as LIBSVM lays them out. One without support vectors is a linear model.
#include <numeric>

#include "ops/common/op.h"
#include "ops/ml/scores.h"

namespace twinrun {
namespace {

/// The kernel function between a row of features and each of some vectors.
class SvmKernel {
 public:
  SvmKernel(const NodeView& c, bool has_support_vectors)
      : kind_(static_cast<Kind>(c.choice_attr("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}))),
        vectors_(c.floats_attr(has_support_vectors ? "support_vectors" : "coefficients")) {
    if (!has_support_vectors) kind_ = Kind::linear;
    const std::vector<double>& parameters = c.floats_attr("kernel_params");
    if (parameters.empty()) return;
    require_length(c, "kernel_params", parameters.size(), 3);
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
  }

  void require_features(const ShapeContext& c, int64_t vector_count) const {
    if (!vectors_.empty() && checked_multiply(feature_count(c), vector_count) == std::ssize(vectors_)) return;
    c.fail("'{}' has {} features, which does not fit {} vectors of {} values in all", c.input_name(0), feature_count(c),
           vector_count, vectors_.size());
  }

  std::vector<double> values_at(std::span<const double> row) const {
    std::vector<double> values(vectors_.size() / row.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = between(row, &vectors_[i * row.size()]);
    return values;
  }

 private:
  enum class Kind : uint8_t { linear, polynomial, radial, sigmoid };

  double between(std::span<const double> row, const double* vector) const {
    if (kind_ == Kind::radial) {
      const auto squared_gap = [](double a, double b) { return (a - b) * (a - b); };
      return std::exp(-gamma_ * std::inner_product(row.begin(), row.end(), vector, 0.0, std::plus(), squared_gap));
    }
    const double dot = std::inner_product(row.begin(), row.end(), vector, 0.0);
    if (kind_ == Kind::linear) return dot;
    return kind_ == Kind::polynomial ? std::pow(gamma_ * dot + offset_, degree_) : std::tanh(gamma_ * dot + offset_);
  }

  Kind kind_;
  std::span<const double> vectors_;
  double gamma_ = 0, offset_ = 0, degree_ = 0;
};

void svm_regressor_shape(ShapeContext& c) {
  const int64_t supports = c.int_attr("n_supports", 0);
  const SvmKernel kernel(c, supports != 0);
  post_transform_of(c);
  require_length(c, "rho", c.floats_attr("rho").size(), 1);
  if (supports != 0) require_length(c, "coefficients", c.floats_attr("coefficients").size(), supports);
  set_regressor_output(c, DType::f32, 1);
  kernel.require_features(c, std::max<int64_t>(supports, 1));
}

void svm_regressor_reference(ReferenceContext& c) {
  const bool has_supports = c.int_attr("n_supports", 0) != 0;
  const SvmKernel kernel(c, has_supports);
  const std::vector<double> x = c.doubles(0), weights = has_supports ? c.floats_attr("coefficients") : std::vector{1.0};
  const size_t features = feature_count(c);
  std::vector<double> y(c.output().size());
  for (size_t i = 0; i < y.size(); ++i) {
    const std::vector<double> values = kernel.values_at({&x[i * features], features});
    y[i] = std::inner_product(values.begin(), values.end(), weights.begin(), c.floats_attr("rho")[0]);
    if (c.flag_attr("one_class")) y[i] = y[i] > 0 ? 1 : -1;
    apply(post_transform_of(c), {&y[i], 1});
  }
  c.store(0, y);
}

/// Class probabilities from those of each class against each other (Wu, Lin and Weng, 2004, second method):
/// coordinate descent on p'Qp over the simplex. It stops as early as LIBSVM does, so that the two agree.
std::vector<double> coupled(const std::vector<std::vector<double>>& beats) {
  const size_t count = beats.size();
  std::vector q(count, std::vector<double>(count));
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < count; ++j) {
      if (j == i) continue;
      q[i][i] += beats[j][i] * beats[j][i];
      q[i][j] = -beats[j][i] * beats[i][j];
    }
  }
  std::vector<double> p(count, 1 / static_cast<double>(count)), slopes(count);
  const auto measure_slopes = [&] {
    for (size_t i = 0; i < count; ++i) slopes[i] = std::inner_product(p.begin(), p.end(), q[i].begin(), 0.0);
    const double mean = std::inner_product(p.begin(), p.end(), slopes.begin(), 0.0);
    for (double& slope : slopes) slope -= mean;
  };
  const auto is_flat = [&](double slope) { return std::abs(slope) < 0.005 / static_cast<double>(count); };
  measure_slopes();
  for (int sweep = 0; sweep < 100 && !std::ranges::all_of(slopes, is_flat); ++sweep) {
    for (size_t i = 0; i < count; ++i) {
      const double step = -slopes[i] / q[i][i];
      p[i] += step;
      for (double& share : p) share /= 1 + step;
      measure_slopes();
    }
  }
  return p;
}

/// With support vectors, there is one decision for each pair of classes, and the class that wins most pairs wins.
class SvmClassifier {
 public:
  explicit SvmClassifier(const NodeView& c)
      : classes_(class_labels(c).size()),
        starts_(class_starts(c)),
        kernel_(c, is_pairwise()),
        transform_(post_transform_of(c)),
        coefficients_(c.floats_attr("coefficients")),
        rho_(c.floats_attr("rho")),
        slopes_(c.floats_attr("prob_a")),
        offsets_(c.floats_attr("prob_b")) {
    if (!is_pairwise()) {
      if (rho_.size() != 1) require_length(c, "rho", rho_.size(), classes_);
      require_length(c, "prob_a", slopes_.size(), 0);
      return;
    }
    if (classes_ < 2) c.fail("it has one class; expected two or more");
    require_length(c, "vectors_per_class", starts_.size() - 1, classes_);
    require_length(c, "coefficients", coefficients_.size(), checked_multiply(classes_ - 1, starts_.back()));
    require_length(c, "rho", rho_.size(), pair_count());
    if (!slopes_.empty()) require_length(c, "prob_a", slopes_.size(), pair_count());
    require_length(c, "prob_b", offsets_.size(), std::ssize(slopes_));
  }

  int64_t score_count() const { return is_pairwise() && slopes_.empty() && classes_ > 2 ? pair_count() : classes_; }
  void require_features(const ShapeContext& c) const {
    kernel_.require_features(c, is_pairwise() ? starts_.back() : classes_);
  }

  /// Returns the class that wins.
  int64_t classify(std::span<const double> features, std::span<double> scores) const {
    const std::vector<double> values = kernel_.values_at(features);
    const int64_t winner = is_pairwise() ? decide_pairs(values, scores) : decide_linearly(values, scores);
    apply(transform_, scores);
    return winner;
  }

 private:
  static std::vector<int64_t> class_starts(const NodeView& c) {
    std::vector<int64_t> starts{0};
    for (int64_t count : c.ints_attr("vectors_per_class")) {
      if (count < 0) c.fail("'vectors_per_class' holds {}", count);
      starts.push_back(checked_add(starts.back(), count));
    }
    return starts;
  }

  bool is_pairwise() const { return starts_.back() > 0; }
  int64_t pair_count() const { return classes_ * (classes_ - 1) / 2; }

  int64_t decide_linearly(const std::vector<double>& values, std::span<double> scores) const {
    for (int64_t i = 0; i < classes_; ++i) scores[i] = values[i] + rho_[i % rho_.size()];
    return top_class(scores);
  }

  /// What the support vectors of class `own` say in its contest with `other`.
  double pull(const std::vector<double>& values, int64_t own, int64_t other) const {
    const double* weights = &coefficients_[(other > own ? other - 1 : other) * starts_.back()];
    return std::inner_product(values.begin() + starts_[own], values.begin() + starts_[own + 1], weights + starts_[own],
                              0.0);
  }

  int64_t decide_pairs(const std::vector<double>& values, std::span<double> scores) const {
    std::vector<double> decisions, wins(classes_);
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        decisions.push_back(pull(values, i, j) + pull(values, j, i) + rho_[decisions.size()]);
        ++wins[decisions.back() > 0 ? i : j];
      }
    }
    if (!slopes_.empty()) {
      std::ranges::copy(probabilities(decisions), scores.begin());
    } else if (classes_ == 2) {
      fill_both_classes(decisions[0], /*is_probability=*/false, scores);
    } else {
      std::ranges::copy(decisions, scores.begin());
    }
    return top_class(wins);
  }

  std::vector<double> probabilities(const std::vector<double>& decisions) const {
    constexpr double kLeast = 1e-7;
    std::vector beats(classes_, std::vector<double>(classes_));
    for (int64_t i = 0, pair = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j, ++pair) {
        beats[i][j] = std::clamp(logistic(-(decisions[pair] * slopes_[pair] + offsets_[pair])), kLeast, 1 - kLeast);
        beats[j][i] = 1 - beats[i][j];
      }
    }
    return coupled(beats);
  }

  int64_t classes_;
  std::vector<int64_t> starts_;  // Of each class's support vectors, and then their end.
  SvmKernel kernel_;
  PostTransform transform_;
  std::span<const double> coefficients_, rho_, slopes_, offsets_;
};

void svm_classifier_shape(ShapeContext& c) {
  const SvmClassifier machine(c);
  set_classifier_outputs(c, machine.score_count());
  machine.require_features(c);
}

void svm_classifier_reference(ReferenceContext& c) {
  const SvmClassifier machine(c);
  const std::vector<double> x = c.doubles(0);
  const size_t features = feature_count(c), width = machine.score_count();
  std::vector<int64_t> classes(c.number(row_count(c)));
  std::vector<double> scores(classes.size() * width);
  for (size_t i = 0; i < classes.size(); ++i) {
    classes[i] = machine.classify({&x[i * features], features}, {&scores[i * width], width});
  }
  store_labels(c, classes);
  c.store(1, scores);
}

}  // namespace

void add_svm_ops(OpRegistry& ops) {
  ops.add(
      {.name = "SVMRegressor",
       .domain = kMlDomain,
       .attributes = "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors",
       .types = kFeatureTypes,
       .shape = svm_regressor_shape,
       .reference = svm_regressor_reference});
  ops.add({.name = "SVMClassifier",
           .domain = kMlDomain,
           .outputs = {1, 2},
           .attributes = "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform "
                         "prob_a prob_b rho support_vectors vectors_per_class",
           .types = kFeatureTypes,
           .shape = svm_classifier_shape,
           .reference = svm_classifier_reference});
}

}  // namespace twinrun
