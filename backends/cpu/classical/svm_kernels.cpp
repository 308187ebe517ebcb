// Support vector machines. The kernel function between many rows and all support vectors starts as one GEMM, in
// float64, since distances are differences of its terms.
#include <cmath>
#include <numeric>

#include "backends/cpu/gemm/blas.h"
#include "backends/cpu/kernel_table.h"
#include "ops/common/op.h"
#include "ops/ml/scores.h"

namespace twinrun::cpu {
namespace {

constexpr int64_t kSvmRowsPerBlock = 48;

double squared_norm(const double* x, int64_t count) { return std::inner_product(x, x + count, x, 0.0); }

/// LIBSVM's coordinate descent from pairwise to class probabilities, which keeps Q p up to date as it goes.
void couple(std::span<const double> q, std::span<double> p, std::span<double> qp) {
  const size_t count = p.size();
  std::ranges::fill(p, 1 / static_cast<double>(count));
  for (int sweep = 0; sweep < 100; ++sweep) {
    for (size_t i = 0; i < count; ++i) qp[i] = std::inner_product(p.begin(), p.end(), &q[i * count], 0.0);
    double pqp = std::inner_product(p.begin(), p.end(), qp.begin(), 0.0);
    if (std::ranges::all_of(qp, [&](double x) { return std::abs(x - pqp) < 0.005 / static_cast<double>(count); }))
      return;
    for (size_t i = 0; i < count; ++i) {
      const double* row = &q[i * count];
      const double step = (pqp - qp[i]) / row[i], shrink = 1 / (1 + step);
      p[i] += step;
      pqp = (pqp + step * (step * row[i] + 2 * qp[i])) * shrink * shrink;
      for (size_t j = 0; j < count; ++j) {
        qp[j] = (qp[j] + step * row[j]) * shrink;
        p[j] *= shrink;
      }
    }
  }
}

/// c = a × bᵀ. The library would spend longer packing for one row than multiplying.
void multiply_rows(const BlasGemm& g, const double* a, const double* b, double* c) {
  if (g.m > 1 && g.k > 0) return multiply(g, a, b, c);
  for (int64_t i = 0; i < g.m; ++i) {
    for (int64_t j = 0; j < g.n; ++j)
      c[i * g.c_stride + j] =
          std::transform_reduce(a + i * g.a_stride, a + i * g.a_stride + g.k, b + j * g.b_stride, 0.0);
  }
}

/// Between rows of features and each support vector.
class KernelFunction {
 public:
  KernelFunction(const NodeView& node, int64_t supports)
      : kind_(static_cast<Kind>(node.choice_attr("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}))),
        parameters_(node.floats_attr("kernel_params")),
        vectors_(node.floats_attr("support_vectors")),
        supports_(supports),
        features_(std::ssize(vectors_) / supports) {
    parameters_.resize(3);
    for (int64_t i = 0; i < supports_; ++i) norms_.push_back(squared_norm(&vectors_[i * features_], features_));
  }

  int64_t rows_in(const Tensor& input) const { return input.size() / features_; }

  /// Calls `take(top, rows, values)` for blocks of the input's rows, in parallel.
  template <class Take>
  void for_each_block(const Tensor& input, const Take& take) const {
    const std::vector<double> x = to_doubles(input);
    const int64_t rows = rows_in(input), work = kSvmRowsPerBlock * supports_ * features_ / 4;
    parallel_for(ceil_div(rows, kSvmRowsPerBlock), work, [&](int64_t begin, int64_t end) {
      std::vector<double> values(std::min(rows, kSvmRowsPerBlock) * supports_);
      for (int64_t top = begin * kSvmRowsPerBlock; top < end * kSvmRowsPerBlock; top += kSvmRowsPerBlock) {
        const int64_t count = std::min(kSvmRowsPerBlock, rows - top);
        fill(&x[top * features_], count, values.data());
        take(top, count, values.data());
      }
    });
  }

 private:
  enum class Kind : uint8_t { linear, polynomial, radial, sigmoid };

  void fill(const double* x, int64_t rows, double* values) const {
    // Beyond this, the rounding of the squares would show in the exponential.
    constexpr double kLargestExponent = 1e6;
    multiply_rows({rows, supports_, features_, false, true, features_, features_, supports_}, x, vectors_.data(),
                  values);
    const double gamma = parameters_[0], offset = parameters_[1], degree = parameters_[2];
    for (int64_t i = 0; i < rows && kind_ != Kind::linear; ++i, x += features_, values += supports_) {
      const double norm = squared_norm(x, features_);
      for (int64_t j = 0; j < supports_; ++j) {
        if (kind_ != Kind::radial) {
          const double argument = gamma * values[j] + offset;
          values[j] = kind_ == Kind::polynomial ? std::pow(argument, degree) : std::tanh(argument);
          continue;
        }
        const auto squared_gap = [](double a, double b) { return (a - b) * (a - b); };
        const double distance =
            std::abs(gamma) * (norm + norms_[j]) < kLargestExponent
                ? norm + norms_[j] - 2 * values[j]
                : std::inner_product(x, x + features_, &vectors_[j * features_], 0.0, std::plus(), squared_gap);
        values[j] = std::exp(-gamma * distance);
      }
    }
  }

  Kind kind_;
  std::vector<double> parameters_, norms_;
  std::span<const double> vectors_;
  int64_t supports_, features_;
};

/// Of each class's support vectors, and then their end.
std::vector<int64_t> class_starts(const NodeView& node) {
  std::vector<int64_t> starts{0};
  for (const int64_t count : node.ints_attr("vectors_per_class")) starts.push_back(starts.back() + count);
  return starts;
}

class Classifier {
 public:
  explicit Classifier(const NodeView& node)
      : transform_(post_transform_of(node)),
        labels_(class_labels(node).tensor()),
        coefficients_(node.floats_attr("coefficients")),
        rho_(node.floats_attr("rho")),
        slopes_(node.floats_attr("prob_a")),
        offsets_(node.floats_attr("prob_b")),
        starts_(class_starts(node)),
        classes_(labels_.size()),
        supports_(starts_.back()),
        function_(node, supports_) {}

  std::vector<Value> run(const Tensor& input) const {
    const int64_t rows = function_.rows_in(input),
                  width = slopes_.empty() && classes_ > 2 ? std::ssize(rho_) : classes_;
    Tensor labels(labels_.dtype(), {rows}), scores(DType::f32, {rows, width});
    function_.for_each_block(input, [&](int64_t top, int64_t count, const double* values) {
      std::vector<double> pulls(count * classes_ * (classes_ - 1)), own(width);
      fill_pulls(values, count, pulls.data());
      for (int64_t i = 0; i < count; ++i) {
        copy_elements(labels, top + i, labels_, decide(&pulls[i * classes_ * (classes_ - 1)], own));
        std::ranges::copy(own, &scores.values<float>()[(top + i) * width]);
      }
    });
    return {labels, scores};
  }

 private:
  /// For each row and class, what that class's support vectors say in its contest with each other one.
  void fill_pulls(const double* values, int64_t rows, double* pulls) const {
    const int64_t others = classes_ - 1;
    for (int64_t own = 0; own < classes_; ++own) {
      multiply_rows(
          {rows, others, starts_[own + 1] - starts_[own], false, true, supports_, supports_, classes_ * others},
          values + starts_[own], coefficients_.data() + starts_[own], pulls + own * others);
    }
  }

  /// Returns the class that wins most contests.
  int64_t decide(const double* pulls, std::span<double> scores) const {
    constexpr double kLeast = 1e-7;
    const int64_t n = classes_;
    std::vector<double> space((slopes_.empty() ? 1 : n + 2) * n);
    const std::span wins = std::span(space).first(n), q = std::span(space).subspan(n);
    for (int64_t i = 0, pair = 0; i < n; ++i) {
      for (int64_t j = i + 1; j < n; ++j, ++pair) {
        const double decision = pulls[i * (n - 1) + j - 1] + pulls[j * (n - 1) + i] + rho_[pair];
        ++wins[decision > 0 ? i : j];
        if (slopes_.empty()) {
          n == 2 ? fill_both_classes(decision, /*is_probability=*/false, scores) : void(scores[pair] = decision);
          continue;
        }
        const double first =
            std::clamp(1 / (1 + std::exp(decision * slopes_[pair] + offsets_[pair])), kLeast, 1 - kLeast);
        q[i * n + i] += (1 - first) * (1 - first);
        q[j * n + j] += first * first;
        q[i * n + j] = q[j * n + i] = -first * (1 - first);
      }
    }
    if (!slopes_.empty()) couple(q, scores, q.subspan(n * n));
    apply(transform_, scores);
    return top_class(wins);
  }

  PostTransform transform_;
  Tensor labels_;
  std::span<const double> coefficients_, rho_, slopes_, offsets_;
  std::vector<int64_t> starts_;
  int64_t classes_, supports_;
  KernelFunction function_;
};

Offer make_classifier(const KernelRequest& request) {
  if (request.is_reproducible()) return not_reproducible();
  if (std::ranges::none_of(request.ints_attr("vectors_per_class"), [](int64_t count) { return count > 0; }))
    return refuse("needs support vectors");
  const auto machine = std::make_shared<const Classifier>(request);
  return Kernel{.compute = [machine](std::span<const Value* const> x) { return machine->run(x[0]->tensor()); }};
}

Offer make_regressor(const KernelRequest& request) {
  if (request.is_reproducible()) return not_reproducible();
  const int64_t supports = request.int_attr("n_supports", 0);
  if (supports <= 0) return refuse("needs support vectors");
  const auto run = [=, function = std::make_shared<const KernelFunction>(request, supports),
                    weights = request.floats_attr("coefficients").data(), rho = request.floats_attr("rho")[0],
                    is_one_class = request.flag_attr("one_class"),
                    transform = post_transform_of(request)](const RunContext& r) {
    function->for_each_block(r.input(0), [&](int64_t top, int64_t count, const double* values) {
      for (int64_t row = top; row < top + count; ++row, values += supports) {
        double y = std::transform_reduce(values, values + supports, weights, rho);
        if (is_one_class) y = y > 0 ? 1 : -1;
        apply(transform, {&y, 1});
        r.out()[row] = static_cast<float>(y);
      }
    });
  };
  return Kernel{.prepare = [run](const PrepareContext&) { return Prepared{.run = run}; }};
}

}  // namespace

void add_svm_kernels(KernelTable& table) {
  table.add({"SVMClassifier"}, {"svm.gemm", kNumbers | kString, make_classifier});
  table.add({"SVMRegressor"}, {"svm.gemm", kFloat32, make_regressor});
}

}  // namespace twinrun::cpu
