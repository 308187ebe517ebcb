// The inverse of a matrix, and the distances between the rows of two.
#include "ops/common/error_rules.h"
#include "ops/microsoft/microsoft.h"

namespace twinrun {
namespace {

namespace inverse {

void shape(ShapeContext& c) {
  c.require_rank(0, 2, kMany);
  same_shape(c);
  if (c.dim(0, -1).conflicts_with(c.dim(0, -2)))
    c.fail("'{}' has shape {}; expected square matrices", c.input_name(0), c.dims(0));
}

/// Gauss-Jordan elimination with partial pivoting. It overwrites `m`, and `y` starts as zeros. A singular matrix gives
/// infinities and NaNs.
void invert(std::span<double> m, std::span<double> y, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i * n + i] = 1;
  for (int64_t column = 0; column < n; ++column) {
    int64_t pivot = column;
    for (int64_t row = column + 1; row < n; ++row) {
      if (std::abs(m[row * n + column]) > std::abs(m[pivot * n + column])) pivot = row;
    }
    const double divisor = m[pivot * n + column];
    for (const std::span<double> side : {m, y}) {
      if (pivot != column) std::ranges::swap_ranges(side.subspan(pivot * n, n), side.subspan(column * n, n));
      for (double& x : side.subspan(column * n, n)) x /= divisor;
    }
    for (int64_t row = 0; row < n; ++row) {
      const double factor = m[row * n + column];
      for (int64_t j = 0; j < n && row != column; ++j) {
        m[row * n + j] -= factor * m[column * n + j];
        y[row * n + j] -= factor * y[column * n + j];
      }
    }
  }
}

std::vector<double> inverses(const ShapeContext& c) {
  std::vector<double> x = c.doubles(0), y(x.size());
  const int64_t n = c.shape(0).back();
  for (size_t first = 0; first < x.size(); first += n * n)
    invert(std::span(x).subspan(first, n * n), std::span(y).subspan(first, n * n), n);
  return y;
}

/// Elimination gives the inverse Y of a matrix whose elements are off by some `shift`. That moves element (i, j) by at
/// most `shift` times the sums of the magnitudes in row i and in column j of Y, while the matrix stays far from
/// singular.
void error(ErrorContext& c) {
  const std::vector<double> y = inverses(c);
  const Balls x(c.bounded(0));
  const int64_t n = c.shape(0).back();
  const Rounding rounding = c.rounding();
  std::vector<double> radii(y.size());
  for (int64_t first = 0; first < std::ssize(y); first += n * n) {
    std::vector<double> rows(n), columns(n);
    double shift = 0, total = 0;
    for (int64_t i = 0; i < n * n; ++i) {
      const Ball element = x[first + i];
      const double roundings = 2 * sum_roundings(static_cast<double>(n));
      shift = max_or_nan(shift, element.radius + roundings * rounding.working_unit * element.magnitude());
      for (double* sum : {&rows[i / n], &columns[i % n], &total}) *sum += std::abs(y[first + i]);
    }
    const double room = 1 - shift * total;
    for (int64_t i = 0; i < n * n; ++i)
      radii[first + i] = room > 0.5 ? shift * rows[i / n] * columns[i % n] / room : kOpen;
  }
  bound_each(c, [&](int64_t i) { return rounding.round({y[i], radii[i]}); });
}

}  // namespace inverse

namespace distances {

bool takes_root(const NodeView& node) { return node.choice_attr("metric", {"sqeuclidean", "euclidean"}) == 1; }

void shape(ShapeContext& c) {
  takes_root(c);
  c.require_same_type({0, 1});
  for (const int input : {0, 1}) c.require_rank(input, 2);
  c.set_dims(0, unknown_dims(2));
  c.require_dims(1, {c.dim(1, 0), c.dim(0, 1)});
  c.set_dims(0, {c.dim(0, 0), c.dim(1, 0)});
}

void reference(ReferenceContext& c) {
  const std::vector<double> a = c.doubles(0), b = c.doubles(1);
  const int64_t columns = c.shape(1)[0], length = c.shape(1)[1];
  const bool has_root = takes_root(c);
  std::vector<double> y(c.output().size());
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    for (int64_t k = 0; k < length; ++k) {
      const double difference = a[i / columns * length + k] - b[i % columns * length + k];
      y[i] += difference * difference;
    }
    if (has_root) y[i] = std::sqrt(y[i]);
  }
  c.store(0, y);
}

/// Implementations compute |a|² + |b|² − 2ab, whose rounding grows with the rows and not with their distance.
void error(ErrorContext& c) {
  const Balls a(c.bounded(0)), b(c.bounded(1));
  const int64_t columns = c.shape(1)[0], length = c.shape(1)[1];
  const bool has_root = takes_root(c);
  const Rounding rounding = c.rounding();
  const double roundings = 2 * (sum_roundings(static_cast<double>(length)) + 2);
  bound_each(c, [&](int64_t i) {
    Ball sum;
    double squares = 0;
    for (int64_t k = 0; k < length; ++k) {
      const Ball left = a[i / columns * length + k], right = b[i % columns * length + k], difference = left + -right;
      sum = sum + difference * difference;
      squares += left.magnitude() * left.magnitude() + right.magnitude() * right.magnitude();
    }
    const double y = has_root ? std::sqrt(sum.mid) : sum.mid;
    if (!(2 * squares < rounding.working_largest)) return Ball{y, kOpen};
    sum.radius += roundings * (rounding.working_unit * squares + rounding.working_tiny);
    if (!has_root) return rounding.round(sum);
    return rounding.round({y, std::max(std::sqrt(sum.high()) - y, y - std::sqrt(std::max(0.0, sum.low())))});
  });
}

/// One GEMM gives |a|² + |b|² − 2ab, in float64 since its terms cancel for rows that are close.
std::vector<Wire*> expand_to_gemm(Expansion& e) {
  const auto extended = [&](int input) {
    Wire* x = cast(e, e.input(input), DType::f64);
    Wire* squares = e.add("ReduceSumSquare", {x, e.ints({1})});
    Wire* ones = e.add("Expand", {e.scalar_like(x, 1), e.add("Shape", {squares})});
    return concat(e, input == 0 ? std::vector{x, squares, ones} : std::vector{times(e, x, -2), ones, squares}, 1);
  };
  Wire* sums = e.add("MatMul", {extended(0), transpose(e, extended(1), {1, 0})});
  Wire* y = e.add("Relu", {cast(e, sums, known_dtype(e, e.input(0)))});
  return {takes_root(e) ? e.add("Sqrt", {y}) : y};
}

double flops(const ShapeContext& c) {
  return 2.0 * static_cast<double>(element_count(c.shape(0))) * static_cast<double>(c.shape(1)[0]);
}

}  // namespace distances

}  // namespace

void add_matrix_ops(OpRegistry& ops) {
  add_microsoft_op(ops, {.name = "Inverse",
                         .types = kFloats,
                         .shape = inverse::shape,
                         .reference = [](ReferenceContext& c) { c.store(0, inverse::inverses(c)); },
                         .error = inverse::error});
  add_microsoft_op(ops, {.name = "CDist",
                         .inputs = {2},
                         .attributes = "metric",
                         .types = {DType::f32, DType::f64},
                         .shape = distances::shape,
                         .reference = distances::reference,
                         .error = distances::error,
                         .flops = distances::flops,
                         .expand = distances::expand_to_gemm});
}

}  // namespace twinrun
