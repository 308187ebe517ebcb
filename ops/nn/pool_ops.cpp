#include "ops/nn/pool.h"

#include <map>
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/math/reduce_errors.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

bool is_global(const NodeView& c) { return c.node().op().find("Global") != std::string_view::npos; }

/// Calls `pool(output position, channel's first position, taps)` for each window.
template <class Pool>
void for_each_window(const ReferenceContext& c, const Pool& pool) {
  const int64_t count = element_count(c.output_shape());
  if (count == 0) return;
  const Window window = pool_window(c);
  const std::vector<int64_t> all_taps = window_taps(window);
  const int64_t plane = element_count(window.input), positions = element_count(window.output);
  std::vector<int64_t> taps(element_count(window.kernel));
  for (int64_t i = 0; i < count; ++i) {
    if (i % positions == 0) check_limits();
    for (size_t k = 0; k < taps.size(); ++k) taps[k] = all_taps[k * positions + i % positions];
    pool(i, i / positions * plane, taps);
  }
}

void max_pool_shape(ShapeContext& c) {
  c.set_dtype(1, DType::i64);
  pool_shape(c);
  c.set_dims(1, *c.output_type(0).dims);
}

int64_t column_major(int64_t position, const Shape& shape) {
  const Shape index = unravel(position, shape);
  int64_t result = 0;
  for (size_t axis = shape.size(); axis-- > 0;) result = result * shape[axis] + index[axis];
  return result;
}

/// The first of equal maxima wins, and a NaN beats every number.
void max_pool_reference(ReferenceContext& c) {
  const std::vector<double> x = c.doubles(0);
  const Shape input = spatial_part(c.shape(0));
  const bool by_columns = c.flag_attr("storage_order");
  const double nothing = is_float(c.dtype(0)) ? -kInfinity : static_cast<double>(lowest_integer(c.dtype(0)));
  std::vector<double> y(c.output().size());
  std::vector<int64_t> indices(y.size());
  for_each_window(c, [&](int64_t i, int64_t start, const std::vector<int64_t>& taps) {
    int64_t best = -1;
    for (int64_t tap : taps) {
      if (tap >= 0 && (best < 0 || (!std::isnan(x[start + best]) && !(x[start + tap] <= x[start + best])))) best = tap;
    }
    y[i] = best < 0 ? nothing : x[start + best];
    indices[i] = best < 0 ? -1 : start + (by_columns ? column_major(best, input) : best);
  });
  c.store(0, y);
  c.store(1, indices);
}

/// Declared padding may count towards the divisor; the overhang that ceil_mode adds never does.
void average_pool_reference(ReferenceContext& c) {
  const std::vector<double> x = c.doubles(0);
  const bool counts_padding = c.flag_attr("count_include_pad");
  std::vector<double> y(c.output().size());
  for_each_window(c, [&](int64_t i, int64_t start, const std::vector<int64_t>& taps) {
    double sum = 0, count = 0;
    for (int64_t tap : taps) {
      if (tap >= 0) sum += x[start + tap];
      if (tap >= 0 || (counts_padding && tap == kInPadding)) ++count;
    }
    y[i] = sum / count;
  });
  c.store(0, y);
}

void lp_pool_reference(ReferenceContext& c) {
  const std::vector<double> x = c.doubles(0);
  const double p = c.opset() < 2 ? c.float_attr("p", 2) : static_cast<double>(c.int_attr("p", 2));
  std::vector<double> y(c.output().size());
  for_each_window(c, [&](int64_t i, int64_t start, const std::vector<int64_t>& taps) {
    double sum = 0;
    for (int64_t tap : taps) sum += tap >= 0 ? std::pow(std::abs(x[start + tap]), p) : 0;
    y[i] = std::pow(sum, 1 / p);
  });
  c.store(0, y);
}

/// The standard names no winner among equal maxima, so any position that may hold the maximum is right.
void max_pool_error(ErrorContext& c) {
  is_monotonic(c);
  if (!c.has_output(1)) return;
  const Balls x(c.bounded(0));
  const Shape input = spatial_part(c.shape(0));
  const bool by_columns = c.flag_attr("storage_order");
  std::multimap<int64_t, int64_t> winners;
  Tensor radii(DType::f32, c.output_shape());
  for_each_window(c, [&](int64_t i, int64_t start, const std::vector<int64_t>& taps) {
    double floor = -kInfinity;
    for (int64_t tap : taps) floor = tap >= 0 ? max_or_nan(floor, x[start + tap].low()) : floor;
    const auto may_win = [&](int64_t tap) {
      return tap >= 0 && (std::isnan(x.mid(start + tap)) || x[start + tap].is_open() || x[start + tap].high() >= floor);
    };
    if (std::ranges::count_if(taps, may_win) < 2) return;
    set_double(radii, i, kOpen);
    for (int64_t tap : taps) {
      if (may_win(tap)) winners.emplace(i, start + (by_columns ? column_major(tap, input) : tap));
    }
  });
  c.bound(1).radii = radii;
  c.bound(1).tipping = Tipping::tie;
  c.bound(1).admits = [winners = std::move(winners)](const Tensor& got, int64_t i) {
    const auto [first, last] = winners.equal_range(i);
    return std::any_of(first, last, [&](const auto& winner) { return winner.second == get_int(got, i); });
  };
}

/// `pool(elements, taps)` gives each result.
template <class Pool>
void bound_windows(ErrorContext& c, const Pool& pool) {
  const Balls x(c.bounded(0));
  const Rounding rounding = c.rounding();
  BallWriter writer(c.dtype(0), c.output_shape());
  std::vector<Ball> elements;
  for_each_window(c, [&](int64_t i, int64_t start, const std::vector<int64_t>& taps) {
    elements.clear();
    for (int64_t tap : taps) {
      if (tap >= 0) elements.push_back(x[start + tap]);
    }
    writer.set(i, rounding.round(pool(elements, taps), 2));
  });
  c.set(0, writer);
  ++c.bound().spread.sums;
}

void average_pool_error(ErrorContext& c) {
  const bool counts_padding = c.flag_attr("count_include_pad");
  bound_windows(c, [&, rounding = c.rounding()](std::span<const Ball> elements, const std::vector<int64_t>& taps) {
    const auto count = std::ssize(elements) + (counts_padding ? std::ranges::count(taps, kInPadding) : 0);
    return sum_of(elements, rounding, c.bounded(0).spread) / Ball{static_cast<double>(count)};
  });
}

void lp_pool_error(ErrorContext& c) {
  const double p = c.opset() < 2 ? c.float_attr("p", 2) : static_cast<double>(c.int_attr("p", 2));
  constexpr Accuracy kPower{.relative = 64};
  bound_windows(c, [&, rounding = c.rounding()](std::span<Ball> elements, const std::vector<int64_t>& /*taps*/) {
    for (Ball& x : elements) x = rounding.apply([&](double v) { return std::pow(std::abs(v), p); }, x, kPower);
    return rounding.apply([&](double sum) { return std::pow(max_or_nan(sum, 0), 1 / p); },
                          sum_of(elements, rounding, {}), kPower);
  });
}

}  // namespace

Window pool_window(const ShapeContext& c) {
  const Shape input = spatial_part(c.shape(0));
  return window_of(c, input, is_global(c) ? input : c.ints_attr("kernel_shape"));
}

void pool_shape(ShapeContext& c) {
  c.require_rank(0, is_global(c) ? 2 : 3, kMany);
  Dims dims = c.dims(0);
  const Dims spatial =
      is_global(c) ? Dims(dims.size() - 2, 1) : window_output(c, spatial_part(dims), c.ints_attr("kernel_shape"));
  std::ranges::copy(spatial, dims.begin() + 2);
  c.set_dims(0, std::move(dims));
}

void add_pool_ops(OpRegistry& ops) {
  ops.add({.name = "MaxPool",
           .outputs = {1, 2},
           .attributes = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
           .types = kFloats | TypeSet{DType::i8, DType::u8},
           .shape = max_pool_shape,
           .reference = max_pool_reference,
           .error = max_pool_error});
  ops.add({.name = "AveragePool",
           .attributes = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
           .types = kFloats,
           .shape = pool_shape,
           .reference = average_pool_reference,
           .error = average_pool_error});
  ops.add({.name = "LpPool",
           .attributes = "auto_pad ceil_mode dilations kernel_shape p pads strides",
           .types = kFloats,
           .shape = pool_shape,
           .reference = lp_pool_reference,
           .error = lp_pool_error});
  ops.add({.name = "GlobalMaxPool",
           .types = kFloats,
           .shape = pool_shape,
           .reference = max_pool_reference,
           .error = max_pool_error});
  ops.add({.name = "GlobalAveragePool",
           .types = kFloats,
           .shape = pool_shape,
           .reference = average_pool_reference,
           .error = average_pool_error});
  ops.add({.name = "GlobalLpPool",
           .attributes = "p",
           .types = kFloats,
           .shape = pool_shape,
           .reference = lp_pool_reference,
           .error = lp_pool_error});
}

}  // namespace twinrun
