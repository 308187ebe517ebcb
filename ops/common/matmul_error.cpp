#include "ops/common/matmul_error.h"

#include <cblas.h>

#include "ops/common/blas_buffers.h"
#include "ops/common/error_rules.h"
#include "ops/common/matmul_operand.h"
#include "runtime/core/shape.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// A panel of this many elements stays in the cache, and this many lines make up for the cost of preparing it.
constexpr int64_t kPanelElements = 1 << 16, kFewestLines = 32, kMostResults = 1 << 14;
/// The running sum is looked at so often that what it does in between is covered by the squares of its terms.
constexpr double kTermsPerRoot = 4, kMostCheckpoints = 12;

using Vector = std::vector<double>;

/// The results of one panel of rows and one of columns.
class Tile {
 public:
  Tile(const Factor& left, const Factor& right, int64_t depth, const Rounding& rounding)
      : a(left, depth, rounding),
        b(right, depth, rounding),
        depth_(depth),
        taps_(left.taps),
        norm_share_(left.norm_roundings * rounding.working_unit),
        rounding_(rounding) {
    const auto is_independent = [&](const Factor& factor) {
      // Few errors from a single sum can all be alike, as over a blank part of an image.
      return factor.is_exact || (factor.spread.is_independent() && (depth > kFewTerms || factor.spread.sums > 1));
    };
    in_quadrature_ = is_independent(left) && is_independent(right);
    may_be_zero_ = !left.is_exact || !right.is_exact || left.unit > 0 || right.unit > 0;
  }

  void compute() {
    const size_t size = a.panel.width * b.panel.width;
    ranges_.assign(size, 0);
    const auto parts =
        static_cast<int64_t>(std::clamp(std::round(std::sqrt(depth_) / kTermsPerRoot), 1.0, kMostCheckpoints));
    // That sum turns where a tap ends, so it is looked at there, unless the taps are short.
    if (taps_ > 1) {
      add_up(taps_ > 2 * parts ? 2 * parts : taps_ * ceil_div(parts, taps_), [&](int64_t begin, int64_t end) {
        multiply_add(a.by_tap(begin, end), b.by_tap(begin, end), sums_, 0, end - begin);
      });
    }
    add_up(parts, [&](int64_t begin, int64_t end) { multiply_add(a.panel.values, b.panel.values, sums_, begin, end); });
    const auto is_subnormal = [&](double x) { return x != 0 && std::abs(x) < rounding_.working_tiny; };
    has_subnormals_ =
        !(a.specials.empty() && b.specials.empty()) &&
        (std::ranges::any_of(a.panel.values, is_subnormal) || std::ranges::any_of(b.panel.values, is_subnormal));
    if (!a.in_int16.empty()) note_int16_errors();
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
    for (int64_t j = 0; j < width && norm_share_ > 0; ++j)
      radii_[j] = in_quadrature(radii_[j], norm_share_ * a.norms[i] * b.norms[j]);
    for (int64_t j = 0, at = i * width; j < width && !carried_.empty(); ++j, ++at) {
      radii_[j] = in_quadrature_
                      ? in_quadrature(radii_[j], carried_error(carried_[at], sums_[at], std::sqrt(squares_[j])))
                      : radii_[j] + carried_[at];
    }
    for (int64_t j = 0; j < width && !int16_errors_.empty(); ++j) radii_[j] += int16_errors_[i * width + j];
    for (int64_t j = 0; j < width && !(a.specials.empty() && b.specials.empty()); ++j) {
      using Specials = MatMulOperand::Specials;
      const Specials x = a.specials.empty() ? Specials{} : a.specials[i],
                     y = b.specials.empty() ? Specials{} : b.specials[j];
      if (x.has_infinity || y.has_infinity)
        radii_[j] = may_be_zero_ || has_subnormals_ || radii_[j] == kOpen ? kOpen : 0;
      if (x.is_open || y.is_open) radii_[j] = kOpen;
      if (x.has_nan || y.has_nan) radii_[j] = 0;
    }
    return {.mids = std::span(sums_).subspan(i * width, width), .radii = radii_};
  }

  MatMulOperand a, b;

 private:
  /// Makes the sums in equal parts, and widens each one's range to that of its partial sums.
  void add_up(int64_t parts, const std::function<void(int64_t begin, int64_t end)>& add_terms) {
    const size_t size = ranges_.size();
    for (Vector* each : {&sums_, &lowest_, &highest_}) each->assign(size, 0);
    for (int64_t part = 0; part < parts; ++part) {
      add_terms(depth_ * part / parts, depth_ * (part + 1) / parts);
#pragma omp simd
      for (size_t i = 0; i < size; ++i) {
        lowest_[i] = sums_[i] < lowest_[i] ? sums_[i] : lowest_[i];
        highest_[i] = sums_[i] > highest_[i] ? sums_[i] : highest_[i];
      }
    }
    for (size_t i = 0; i < size; ++i) ranges_[i] = std::max(highest_[i] - lowest_[i], ranges_[i]);
  }

  /// A sum for which the squares that were left out may matter is made again in float64.
  void note_squares(int64_t i) {
    constexpr double kLeastSafeShare = 1e6 * MatMulOperand::kLeastSquare;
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
                 excursion = a.excursions[i], mean = a.means[i];
    const double* ranges = &ranges_[i * width];
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) {
      const double fewer = b.roots[j] < root ? b.roots[j] : root, terms = fewer * fewer, squares = squares_[j];
      const double peak = ranges[j], noise = own_noise + b.noise[j];
      const double by_row = excursion * b.means[j], by_column = b.excursions[j] * mean;
      const double other_peak = by_row > by_column ? by_row : by_column;
      const double share = unit * sum_roundings_by_roots(fewer, repeats * b.repeats[j]);
      const double rounded =
          std::sqrt(share * share * (peak * peak + other_peak * other_peak + squares) + noise * noise * squares);
      const double radius = rounded + (absorbed + b.absorbed[j]) * peak + terms * floor;
      radii_[j] = squares * terms < most ? radius : kOpen;
    }
  }

  /// Rounding the operands here shows errors that are alike, as in a constant row. A kernel may also start from
  /// operands that differ within their radii, and then its errors are other ones, uniform and independent.
  void note_int16_errors() {
    constexpr double kSevenDeviations = 2;
    int16_errors_.assign(sums_.size(), 0);
    multiply_add(a.in_int16, b.in_int16, int16_errors_, 0, depth_);
    for (int64_t i = 0, at = 0; i < a.panel.width; ++i) {
      for (int64_t j = 0; j < b.panel.width; ++j, ++at) {
        const double independent = kSevenDeviations * in_quadrature(a.steps[i] * b.norms[j], b.steps[j] * a.norms[i]);
        int16_errors_[at] = std::isfinite(sums_[at]) ? std::abs(int16_errors_[at] - sums_[at]) + independent : 0;
      }
    }
    const auto magnitude = [](double size, double /*radius*/) { return size; };
    multiply_add(a.ties, b.mapped(magnitude), int16_errors_, 0, depth_);
    multiply_add(a.mapped(magnitude), b.ties, int16_errors_, 0, depth_);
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

  int64_t depth_, taps_;
  double norm_share_;
  const Rounding& rounding_;
  bool in_quadrature_;
  /// An infinity may then meet a 0 where the reference has none. The second is set only if a panel is not finite.
  bool may_be_zero_, has_subnormals_ = false;
  Vector sums_, lowest_, highest_, ranges_, carried_, int16_errors_;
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

void bound_matmuls(const Factor& left, const Factor& right, int64_t products, int64_t depth, const Rounding& rounding,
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
  // A backend may compute float64 matmuls by the very library call that this rule makes.
  if (written.values().dtype() == DType::f64) c.set_output(0, c.evaluate_with({}).front());
  ++c.bound().spread.sums;
  c.bound().spread.addend_roundings = sum_roundings(static_cast<double>(depth));
}

}  // namespace twinrun
