#include "ops/common/product_error.h"

#include <cblas.h>

#include "ops/common/blas_buffers.h"
#include "ops/common/error_rules.h"
#include "runtime/core/shape.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// A panel of this many elements stays in the cache, and this many lines make up for the cost of preparing it.
constexpr int64_t kPanelElements = 1 << 16, kFewestLines = 32, kMostResults = 1 << 14;
/// The running sum is looked at so often that what it does in between is covered by the squares of its terms.
constexpr double kTermsPerRoot = 4, kMostCheckpoints = 12;
/// The squares are summed in float32, relative to the largest of their lines. Smaller ones than this are left out,
/// and a sum for which that may matter is made again in float64.
constexpr double kLeastSquare = 1e-18;
/// The pairs of terms that are compared, in each line.
constexpr int64_t kSamples = 128;
/// Radii up to this many unit roundoffs of their elements need no product of their own.
constexpr double kFuzz = 8;
/// The deviations allowed to the sum of one rounding of each term, in unit roundoffs of the root of their squares.
constexpr double kOperandDeviations = 3;

using Vector = std::vector<double>;

struct Specials {
  bool has_nan = false, has_infinity = false, is_open = false;
};

/// What stands for an operand's magnitude in the squares of the terms. A subnormal one may be read as 0, which is an
/// error as large as its term.
struct Weigher {
  double tiny, per_unit;

  double operator()(double x) const {
    const double size = std::abs(x), weight = size * (size < tiny ? per_unit : 1);
    return weight < kOpen ? weight : 0;
  }
};

/// A panel, with what each of its lines brings to the bound of every sum that it takes part in.
class Operand {
 public:
  Operand(const Factor& factor, int64_t depth, const Rounding& rounding)
      : factor_(factor), depth_(depth), rounding_(rounding) {}

  void load(int64_t product, int64_t first, int64_t width) {
    if (product == product_ && first == first_) return;
    product_ = product;
    first_ = first;
    panel.width = width;
    panel.values.resize(depth_ * width);
    panel.radii.resize(factor_.is_exact ? 0 : depth_ * width);
    panel.sizes.resize(factor_.has_sizes ? depth_ * width : 0);
    panel.excursions.assign(width, 0);
    factor_.read(product, first, panel);
    for (Vector* each : {&nonzero, &roots, &repeats, &absorbed, &means, &noise, &scales}) each->assign(width, 0);
    specials.clear();
    if (!measure()) note_specials();
    square();
    count_repeats();
    note_noise();
  }

  /// `term(|value|, radius)` for each element, with 0 for what is not finite.
  template <class Term>
  const Vector& mapped(const Term& term) {
    mapped_.resize(panel.values.size());
    for (size_t i = 0; i < mapped_.size(); ++i) {
      const double x = term(std::abs(panel.values[i]), is_inexact ? panel.radii[i] : 0);
      mapped_[i] = x < kOpen ? x : 0;
    }
    return mapped_;
  }

  double weight_at(int64_t at) const { return weigher_(sizes()[at]); }

  Panel panel;
  std::vector<float> squares;
  bool is_inexact = false, drops_squares = false;
  /// For each line: its terms that are not 0, and the root of that; the root of the share of pairs that are equal, or
  /// too close for a rounding to tell apart; the share of a sum that is lost with the terms below the last place of
  /// the largest; its mean; what its elements' own roundings add, per unit of the root of the terms' squares; and the
  /// weight that its `squares` are relative to.
  Vector nonzero, roots, repeats, absorbed, means, noise, scales;
  /// For each line, or empty if all is finite.
  std::vector<Specials> specials;

 private:
  const double* sizes() const { return (factor_.has_sizes ? panel.sizes : panel.values).data(); }

  /// Returns whether all elements and radii are finite.
  bool measure() {
    const Weigher weight_of = weigher_;
    const int64_t width = panel.width;
    for (int64_t t = 0; t < depth_; ++t) {
      const double *x = &panel.values[t * width], *size = sizes() + t * width;
      double *sums = means.data(), *counts = nonzero.data(), *peaks = scales.data();
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) {
        const double weight = weight_of(size[i]);
        sums[i] += x[i];
        counts[i] += weight != 0 ? 1.0 : 0.0;
        peaks[i] = weight > peaks[i] ? weight : peaks[i];
      }
    }
    double total = 0, excess = 0;
    const double *radii = panel.radii.data(), *values = panel.values.data();
    const double fuzz = kFuzz * rounding_.working_unit, tiny = 2 * rounding_.working_tiny;
#pragma omp simd reduction(+ : total, excess)
    for (size_t i = 0; i < panel.radii.size(); ++i) {
      total += radii[i];
      excess += radii[i] > fuzz * std::abs(values[i]) + (values[i] != 0 ? tiny : 0) ? 1.0 : 0.0;
    }
    is_inexact = excess > 0;
    for (int64_t i = 0; i < width; ++i) {
      total += means[i];
      means[i] = std::abs(means[i]) < kOpen ? std::abs(means[i]) / static_cast<double>(depth_) : 0;
      // Transforms round as often for few terms as for all.
      if (factor_.has_sizes && nonzero[i] > 0) nonzero[i] = static_cast<double>(depth_);
      roots[i] = std::sqrt(nonzero[i]);
    }
    return std::isfinite(total);
  }

  void square() {
    const Weigher weight_of = weigher_;
    const int64_t width = panel.width;
    const double lost = 4 * rounding_.working_unit;
    squares.resize(panel.values.size());
    mapped_.resize(width);
    std::ranges::transform(scales, mapped_.begin(),
                           [](double peak) { return 1 / std::max(peak, std::numeric_limits<double>::min()); });
    double dropped = 0;
    for (int64_t t = 0; t < depth_; ++t) {
      const double *size = sizes() + t * width, *inverses = mapped_.data();
      double* small = absorbed.data();
      float* square = &squares[t * width];
#pragma omp simd reduction(+ : dropped)
      for (int64_t i = 0; i < width; ++i) {
        const double share = weight_of(size[i]) * inverses[i];
        square[i] = static_cast<float>(share * share < kLeastSquare ? 0 : share * share);
        dropped += share * share < kLeastSquare ? share : 0;
        small[i] += share < lost ? share : 0;
      }
    }
    drops_squares = dropped > 0;
    for (int64_t i = 0; i < width; ++i) absorbed[i] = std::min(absorbed[i], nonzero[i] * rounding_.working_unit);
  }

  void note_specials() {
    specials.resize(panel.width);
    for (size_t at = 0; at < panel.values.size(); ++at) {
      const double x = panel.values[at], radius = panel.radii.empty() ? 0 : panel.radii[at];
      Specials& line = specials[at % panel.width];
      line.is_open |= radius > 0 && !std::isfinite(x + radius);
      line.has_nan |= std::isnan(x) && radius == 0;
      line.has_infinity |= std::isinf(x);
    }
  }

  void count_repeats() {
    const bool matters = depth_ > kFewTerms / 2 || (depth_ > 1 && factor_.unit > 0);
    if (!matters) return;
    const int64_t width = panel.width, samples = std::min(depth_, kSamples);
    const double closeness = std::max(rounding_.working_unit * static_cast<double>(depth_), factor_.unit) / 2;
    mapped_.assign(width, 0);
    double *pairs = mapped_.data(), *equal = repeats.data();
    for (int64_t sample = 0; sample < samples; ++sample) {
      const int64_t t = sample * depth_ / samples;
      const double *x = &panel.values[t * width], *y = &panel.values[partner_of(t, depth_) * width];
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) {
        pairs[i] += x[i] * y[i] != 0 ? 1.0 : 0.0;
        equal[i] += std::abs(x[i] - y[i]) < closeness * std::abs(x[i]) ? 1.0 : 0.0;
      }
    }
    for (int64_t i = 0; i < width; ++i) repeats[i] = std::sqrt(equal[i] / std::max(pairs[i], 1.0));
  }

  void note_noise() {
    const double unit = factor_.unit + rounding_.working_unit * (factor_.is_exact || is_inexact ? 1 : kFuzz);
    for (int64_t i = 0; i < panel.width; ++i) {
      // In the working type, the sum's own bound covers equal terms that round alike.
      const double alike = factor_.unit > 0 ? repeats[i] * roots[i] : 0;
      noise[i] =
          unit * std::min(roots[i], factor_.unit > 0 ? in_quadrature(kOperandDeviations, alike) : kOperandDeviations);
    }
  }

  const Factor& factor_;
  int64_t depth_, product_ = -1, first_ = -1;
  const Rounding rounding_;
  const Weigher weigher_{rounding_.working_tiny, 1 / rounding_.working_unit};
  Vector mapped_;
};

/// The results of one panel of rows and one of columns.
class Tile {
 public:
  Tile(const Factor& left, const Factor& right, int64_t depth, const Rounding& rounding)
      : a(left, depth, rounding), b(right, depth, rounding), depth_(depth), rounding_(rounding) {
    const auto is_independent = [&](const Factor& factor) {
      // Few errors from a single sum can all be alike, as over a blank part of an image.
      return factor.is_exact || (factor.spread.is_independent() && (depth > kFewTerms || factor.spread.sums > 1));
    };
    in_quadrature_ = is_independent(left) && is_independent(right);
    may_be_zero_ = !left.is_exact || !right.is_exact || left.unit > 0 || right.unit > 0;
  }

  void compute() {
    const size_t size = a.panel.width * b.panel.width;
    for (Vector* each : {&sums_, &lowest_, &highest_}) each->assign(size, 0);
    const auto parts =
        static_cast<int64_t>(std::clamp(std::round(std::sqrt(depth_) / kTermsPerRoot), 1.0, kMostCheckpoints));
    for (int64_t part = 0; part < parts; ++part) {
      multiply_add(a.panel.values, b.panel.values, sums_, depth_ * part / parts, depth_ * (part + 1) / parts);
      for (size_t i = 0; i < size; ++i) {
        lowest_[i] = sums_[i] < lowest_[i] ? sums_[i] : lowest_[i];
        highest_[i] = sums_[i] > highest_[i] ? sums_[i] : highest_[i];
      }
    }
    shares_.assign(size, 0);
    multiply_add(a.squares, b.squares, shares_, 0, depth_);
    carried_.assign(a.is_inexact || b.is_inexact ? size : 0, 0);
    const auto power = [squares = in_quadrature_](double x) { return squares ? x * x : x; };
    const auto radius = [&](double /*size*/, double r) { return power(r); };
    if (a.is_inexact)
      multiply_add(a.mapped(radius), b.mapped([&](double x, double r) { return power(x + r); }), carried_, 0, depth_);
    if (b.is_inexact)
      multiply_add(a.mapped([&](double x, double /*r*/) { return power(x); }), b.mapped(radius), carried_, 0, depth_);
  }

  RowOfSums row(int64_t i) {
    const int64_t width = b.panel.width;
    radii_.resize(width);
    note_squares(i);
    note_own_errors(i);
    for (int64_t j = 0, at = i * width; j < width && !carried_.empty(); ++j, ++at) {
      radii_[j] = in_quadrature_
                      ? in_quadrature(radii_[j], carried_error(carried_[at], sums_[at], std::sqrt(squares_[j])))
                      : radii_[j] + carried_[at];
    }
    for (int64_t j = 0; j < width && !(a.specials.empty() && b.specials.empty()); ++j) {
      const Specials x = a.specials.empty() ? Specials{} : a.specials[i],
                     y = b.specials.empty() ? Specials{} : b.specials[j];
      if (x.has_infinity || y.has_infinity) radii_[j] = may_be_zero_ || radii_[j] == kOpen ? kOpen : 0;
      if (x.is_open || y.is_open) radii_[j] = kOpen;
      if (x.has_nan || y.has_nan) radii_[j] = 0;
    }
    return {.mids = std::span(sums_).subspan(i * width, width), .radii = radii_};
  }

  Operand a, b;

 private:
  void note_squares(int64_t i) {
    constexpr double kLeastSafeShare = 1e6 * kLeastSquare;
    const int64_t width = b.panel.width;
    squares_.resize(width);
    for (int64_t j = 0; j < width; ++j) {
      const double scale = a.scales[i] * b.scales[j];
      squares_[j] = shares_[i * width + j] * scale * scale;
    }
    for (int64_t j = 0; j < width && (a.drops_squares || b.drops_squares); ++j) {
      if (shares_[i * width + j] > kLeastSafeShare || a.scales[i] * b.scales[j] == 0) continue;
      squares_[j] = 0;
      for (int64_t t = 0; t < depth_; ++t)
        squares_[j] += std::pow(a.weight_at(t * a.panel.width + i) * b.weight_at(t * width + j), 2);
    }
  }

  void note_own_errors(int64_t i) {
    const int64_t width = b.panel.width;
    // In float64 the squares may have underflowed.
    const double unit = rounding_.working_unit, floor = std::max(rounding_.working_tiny, 1e-140);
    const double most =
        std::min(rounding_.working_largest * rounding_.working_largest, std::numeric_limits<double>::max());
    const double root = a.roots[i], repeats = a.repeats[i], absorbed = a.absorbed[i], own_noise = a.noise[i],
                 excursion = a.panel.excursions[i];
    const double *highest = &highest_[i * width], *lowest = &lowest_[i * width];
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) {
      const double fewer = b.roots[j] < root ? b.roots[j] : root, terms = fewer * fewer, squares = squares_[j];
      const double peak = highest[j] - lowest[j], other_peak = excursion * b.means[j], noise = own_noise + b.noise[j];
      const double share = unit * sum_roundings_by_roots(fewer, repeats * b.repeats[j]);
      const double rounded =
          std::sqrt(share * share * (peak * peak + other_peak * other_peak + squares) + noise * noise * squares);
      const double radius = rounded + (absorbed + b.absorbed[j]) * peak + terms * floor;
      radii_[j] = squares * terms < most ? radius : kOpen;
    }
  }

  template <class T>
  void multiply_add(const std::vector<T>& left, const std::vector<T>& right, std::vector<T>& result, int64_t begin,
                    int64_t end) const {
    const auto m = static_cast<blasint>(a.panel.width), n = static_cast<blasint>(b.panel.width),
               k = static_cast<blasint>(end - begin);
    constexpr blasint kFewRows = 2;
    if (m > kFewRows && k > 0) {
      const BlasBufferClaim buffer;
      const auto gemm = std::get<std::is_same_v<T, float> ? 0 : 1>(std::pair(&cblas_sgemm, &cblas_dgemm));
      return gemm(CblasRowMajor, CblasTrans, CblasNoTrans, m, n, k, 1, &left[begin * m], m, &right[begin * n], n, 1,
                  result.data(), n);
    }
    for (int64_t t = begin; t < end; ++t) {
      for (int64_t i = 0; i < m; ++i) {
        T* __restrict sums = &result[i * n];
        const T factor = left[t * m + i], *__restrict terms = &right[t * n];
        for (int64_t j = 0; j < n; ++j) sums[j] += factor * terms[j];
      }
    }
  }

  int64_t depth_;
  const Rounding& rounding_;
  bool in_quadrature_, may_be_zero_;
  Vector sums_, lowest_, highest_, carried_;
  std::vector<float> shares_;
  /// Of one row.
  Vector squares_, radii_;
};

/// No less than the root of the sum of the squares, and at most 9% more.
double roughly_in_quadrature(double a, double b) {
  constexpr double kShareOfSmaller = 0.42;
  return std::max(a, b) + kShareOfSmaller * std::min(a, b);
}

/// The size of the fewest equal pieces of `count` that are no larger than `most`.
int64_t piece_of(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

}  // namespace

Factor strided_factor(const Bounded& operand, int64_t lines, int64_t depth, std::vector<int64_t> starts,
                      int64_t line_step, int64_t term_step) {
  const auto read = [=, x = Balls(operand), starts = std::move(starts)](int64_t product, int64_t first, Panel& panel) {
    const auto gather = [&](const auto* from, double* to) {
      constexpr int64_t kBlock = 8;
      from += starts[product] + first * line_step;
      for (int64_t t = 0; t < depth && line_step == 1; ++t)
        std::copy_n(from + t * term_step, panel.width, to + t * panel.width);
      for (int64_t left = 0; left < panel.width && line_step != 1; left += kBlock) {
        for (int64_t t = 0, right = std::min(left + kBlock, panel.width); t < depth; ++t) {
          for (int64_t i = left; i < right; ++i) to[t * panel.width + i] = from[i * line_step + t * term_step];
        }
      }
    };
    x.visit([&](const auto* mids, const auto* radii) {
      gather(mids, panel.values.data());
      if (radii != nullptr) gather(radii, panel.radii.data());
    });
  };
  const Rounding rounding(operand.value.dtype());
  return {.lines = lines,
          .is_exact = operand.is_exact(),
          .spread = operand.spread,
          .unit = rounding.unit > rounding.working_unit ? rounding.unit : 0,
          .read = read};
}

void bound_products(const Factor& left, const Factor& right, int64_t products, int64_t depth, const Rounding& rounding,
                    const RowSink& sink) {
  if (products == 0 || left.lines == 0 || right.lines == 0) return;
  const int64_t fitting = std::max(kFewestLines / 2, kPanelElements / std::max<int64_t>(depth, 2 * kFewTerms));
  // The columns are prepared anew for each panel of rows, so those are made tall.
  const int64_t rows = piece_of(left.lines, std::min<int64_t>(4 * fitting, kMostResults / kFewestLines / 2));
  const int64_t columns = piece_of(right.lines, std::min(std::max(fitting, 2 * kFewestLines), kMostResults / rows));
  const int64_t down = ceil_div(left.lines, rows), across = ceil_div(right.lines, columns);
  parallel_for(products * down * across, rows * columns * (depth + kFewTerms), [&](int64_t begin, int64_t end) {
    Tile tile(left, right, depth, rounding);
    for (int64_t at = begin; at < end; ++at) {
      check_limits();
      const int64_t product = at / (down * across), top = at / across % down * rows, first = at % across * columns;
      tile.a.load(product, top, std::min(rows, left.lines - top));
      tile.b.load(product, first, std::min(columns, right.lines - first));
      tile.compute();
      for (int64_t i = 0; i < tile.a.panel.width; ++i) {
        const RowOfSums sums = tile.row(i);
        sink({product, top + i, first, sums.mids, sums.radii});
      }
    }
  });
}

Ball with_addend(const Ball& sum, const Ball& addend, double roundings, const Rounding& rounding) {
  const Ball total = sum + addend;
  if (!std::isfinite(total.mid) || sum.radius == 0) return total;
  return {total.mid,
          addend.radius + roughly_in_quadrature(sum.radius, roundings * rounding.working_unit * std::abs(addend.mid))};
}

void RowOfSums::finish(std::span<const double> addends, std::span<const double> addend_radii, double roundings,
                       const Rounding& rounding) const {
  const size_t step = addends.size() == 1 ? 0 : 1;
  const auto add_up = [](std::span<const double> values) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t i = 0; i < values.size(); ++i) total += values[i];  // NOLINT(modernize-loop-convert)
    return total;
  };
  if (!std::isfinite(add_up(mids) + add_up(addends))) {
    for (size_t i = 0; i < mids.size(); ++i) {
      const Ball y = rounding.round(
          with_addend({mids[i], radii[i]}, {addends[i * step], addend_radii[i * step]}, roundings, rounding));
      std::tie(mids[i], radii[i]) = std::pair(y.mid, y.radius);
    }
    return;
  }
  const auto add = [own = rounding, start = roundings * rounding.working_unit](double& mid, double& radius,
                                                                               double addend, double its_radius) {
    mid += addend;
    radius = its_radius + roughly_in_quadrature(radius, radius > 0 ? start * std::abs(addend) : 0);
    radius += own.error_of(std::abs(mid) + radius);
  };
  for (size_t i = 0; i < mids.size() * step; ++i) add(mids[i], radii[i], addends[i], addend_radii[i]);
  for (size_t i = 0; i < mids.size() * (1 - step); ++i) add(mids[i], radii[i], addends[0], addend_radii[0]);
}

void set_products(ErrorContext& c, const BallWriter& written, int64_t depth) {
  c.set(0, written);
  // A backend may compute float64 products by the very library call that this rule makes.
  if (written.values().dtype() == DType::f64) c.set_output(0, c.evaluate_with({}).front());
  ++c.bound().spread.sums;
  c.bound().spread.addend_roundings = sum_roundings(static_cast<double>(depth));
}

}  // namespace twinrun
