#include "ops/math/reduce.h"

#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/math/reduce_errors.h"

namespace twinrun {

std::vector<bool> reduced_axes(const ShapeContext& c) {
  const std::vector<int64_t> axes = c.ints_from("axes", 1);
  std::vector<bool> reduced(c.rank(0), axes.empty() && !c.flag_attr("noop_with_empty_axes"));
  for (int64_t axis : axes) reduced[c.axis(axis, c.rank(0))] = true;
  return reduced;
}

namespace {

using Reals = std::span<const double>;
using Integers = std::span<const int64_t>;

Dims without_axes(const ShapeContext& c, const std::vector<bool>& reduced) {
  Dims dims;
  for (int axis = 0; axis < c.rank(0); ++axis) {
    if (!reduced[axis]) {
      dims.push_back(c.dims(0)[axis]);
    } else if (c.flag_attr("keepdims", true)) {
      dims.emplace_back(1);
    }
  }
  return dims;
}

void reduce_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  if (c.flag_attr("keepdims", true)) c.set_dims(0, unknown_dims(c.rank(0)));
  c.set_dims(0, without_axes(c, reduced_axes(c)));
}

/// The input with its reduced axes moved last, so that each result comes from a run of elements.
Tensor in_lanes(const Tensor& x, const std::vector<bool>& reduced) {
  std::vector<int64_t> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int64_t axis) { return !reduced[axis]; });
  return transposed(x, order);
}

Bounded in_lanes(Bounded x, const std::vector<bool>& reduced) {
  for (Value* part : {&x.value, &x.radii}) {
    if (part->is_tensor()) *part = in_lanes(part->tensor(), reduced);
  }
  return x;
}

template <class T, class Reduce>
void reduce_lanes(ReferenceContext& c, const std::vector<T>& values, const Reduce& reduce) {
  std::vector<decltype(reduce(values))> results(c.output().size());
  const size_t length = results.empty() ? 0 : values.size() / results.size();
  for (size_t i = 0; i < results.size(); ++i) results[i] = reduce(std::span(values).subspan(i * length, length));
  c.store(0, results);
}

double sum(Reals lane) { return std::accumulate(lane.begin(), lane.end(), 0.0); }
double sum_of_squares(Reals lane) { return std::inner_product(lane.begin(), lane.end(), lane.begin(), 0.0); }
double largest(Reals lane) { return std::accumulate(lane.begin(), lane.end(), -kInfinity, max_or_nan); }

double log_sum_exp(Reals lane) {
  const double peak = largest(lane);
  if (!std::isfinite(peak)) return peak;
  return peak + std::log(std::accumulate(lane.begin(), lane.end(), 0.0,
                                         [&](double total, double x) { return total + std::exp(x - peak); }));
}

/// Unsigned, so that it wraps.
int64_t fold_bits(Integers lane, uint64_t start, uint64_t (*step)(uint64_t, uint64_t)) {
  return static_cast<int64_t>(std::accumulate(lane.begin(), lane.end(), start, step));
}

int64_t integer_sum(Integers lane, DType /*dtype*/) {
  return fold_bits(lane, 0, [](uint64_t total, uint64_t x) { return total + x; });
}

int64_t integer_l1(Integers lane, DType dtype) {
  if (is_unsigned(dtype)) return integer_sum(lane, dtype);
  return fold_bits(lane, 0,
                   [](uint64_t total, uint64_t x) { return static_cast<int64_t>(x) < 0 ? total - x : total + x; });
}

int64_t integer_mean(Integers lane, DType dtype) {
  __int128 total = 0;
  for (int64_t x : lane) total += is_unsigned(dtype) ? __int128{static_cast<uint64_t>(x)} : __int128{x};
  return lane.empty() ? 0 : static_cast<int64_t>(total / std::ssize(lane));
}

/// Flipping the top bit of a uint64 orders it as an int64.
int64_t order_key(int64_t x, DType dtype) { return dtype == DType::u64 ? x ^ std::numeric_limits<int64_t>::min() : x; }

int64_t integer_max(Integers lane, DType dtype) {
  return lane.empty() ? lowest_integer(dtype)
                      : std::ranges::max(lane, {}, [&](int64_t x) { return order_key(x, dtype); });
}

int64_t integer_min(Integers lane, DType dtype) {
  if (lane.empty()) return dtype == DType::u64 ? -1 : highest_integer(dtype);
  return std::ranges::min(lane, {}, [&](int64_t x) { return order_key(x, dtype); });
}

/// Without a `rule`, it picks one of the elements. Without `integer`, integers go through `real` and are truncated.
void add_reduction(OpRegistry& ops, std::string_view name, LaneRule rule, double (*real)(Reals),
                   int64_t (*integer)(Integers, DType) = nullptr, TypeSet types = kNumbers, int axes_input_since = 18) {
  const auto reference = [=](ReferenceContext& c) {
    const Tensor lanes = in_lanes(c.input(0), reduced_axes(c));
    if (is_float(lanes.dtype()) || integer == nullptr) return reduce_lanes(c, to_doubles(lanes), real);
    reduce_lanes(c, to_ints(lanes), [&](Integers lane) { return integer(lane, lanes.dtype()); });
  };
  const auto error = [=](ErrorContext& c) {
    if (rule == nullptr) return is_monotonic(c);
    if (!is_float(c.dtype(0)) || !c.is_exact_from(1)) return is_exact(c);
    bound_lanes(c, in_lanes(c.bounded(0), reduced_axes(c)), rule);
  };
  ops.add({.name = name,
           .attributes = "axes keepdims",
           .types = types,
           .shape = reduce_shape,
           .reference = reference,
           .error = error});
  ops.add({.name = name,
           .since = axes_input_since,
           .inputs = {1, 2},
           .attributes = "keepdims noop_with_empty_axes",
           .types = types,
           .shape = reduce_shape,
           .reference = reference,
           .error = error});
}

std::vector<bool> arg_axis(const ShapeContext& c) {
  std::vector<bool> reduced(c.rank(0));
  reduced[c.axis(c.int_attr("axis", 0), c.rank(0))] = true;
  return reduced;
}

void arg_shape(ShapeContext& c) {
  c.set_dtype(0, DType::i64);
  c.set_dims(0, without_axes(c, arg_axis(c)));
  if (c.dim(0, c.int_attr("axis", 0)) == 0)
    c.fail("'{}' is empty along the axis, so it has no extreme", c.input_name(0));
}

/// A NaN beats every number, as in NumPy.
template <class T>
int64_t position_of_extreme(std::span<const T> lane, bool wants_largest, bool wants_last) {
  const auto beats = [&](T a, T b) { return !std::isnan(b) && (std::isnan(a) || (wants_largest ? a > b : a < b)); };
  int64_t best = 0;
  for (int64_t i = 1; i < std::ssize(lane); ++i) {
    if (wants_last ? !beats(lane[best], lane[i]) : beats(lane[i], lane[best])) best = i;
  }
  return best;
}

void add_arg_extreme(OpRegistry& ops, std::string_view name, bool wants_largest) {
  const auto reference = [=](ReferenceContext& c) {
    const Tensor lanes = in_lanes(c.input(0), arg_axis(c));
    const bool last = c.flag_attr("select_last_index");
    if (is_float(lanes.dtype())) {
      return reduce_lanes(c, to_doubles(lanes),
                          [&](Reals lane) { return position_of_extreme(lane, wants_largest, last); });
    }
    std::vector<int64_t> keys = to_ints(lanes);
    for (int64_t& key : keys) key = order_key(key, lanes.dtype());
    reduce_lanes(c, keys, [&](Integers lane) { return position_of_extreme(lane, wants_largest, last); });
  };
  const auto error = [=](ErrorContext& c) { bound_extreme(c, in_lanes(c.bounded(0), arg_axis(c)), wants_largest); };
  ops.add({.name = name,
           .attributes = "axis keepdims select_last_index",
           .types = kNumbers,
           .shape = arg_shape,
           .reference = reference,
           .error = error});
}

}  // namespace

void add_reduce_ops(OpRegistry& ops) {
  add_reduction(ops, "ReduceSum", sum_of, sum, integer_sum, kNumbers, 13);
  add_reduction(
      ops, "ReduceMean", mean_of, [](Reals lane) { return sum(lane) / static_cast<double>(lane.size()); },
      integer_mean);
  add_reduction(ops, "ReduceMax", nullptr, largest, integer_max, kNumbers | kBool);
  add_reduction(
      ops, "ReduceMin", nullptr,
      [](Reals lane) { return std::accumulate(lane.begin(), lane.end(), kInfinity, min_or_nan); }, integer_min,
      kNumbers | kBool);
  add_reduction(
      ops, "ReduceProd", product_of,
      [](Reals lane) { return std::accumulate(lane.begin(), lane.end(), 1.0, std::multiplies()); },
      [](Integers lane, DType) { return fold_bits(lane, 1, [](uint64_t total, uint64_t x) { return total * x; }); });
  add_reduction(ops, "ReduceSumSquare", sum_of_squares_of, sum_of_squares, [](Integers lane, DType) {
    return fold_bits(lane, 0, [](uint64_t total, uint64_t x) { return total + x * x; });
  });
  add_reduction(
      ops, "ReduceL1", l1_norm_of,
      [](Reals lane) {
        return std::accumulate(lane.begin(), lane.end(), 0.0,
                               [](double total, double x) { return total + std::abs(x); });
      },
      integer_l1);
  add_reduction(ops, "ReduceL2", l2_norm_of, [](Reals lane) { return std::sqrt(sum_of_squares(lane)); });
  add_reduction(ops, "ReduceLogSum", log_sum_of, [](Reals lane) { return std::log(sum(lane)); });
  add_reduction(ops, "ReduceLogSumExp", log_sum_exp_of, log_sum_exp);
  add_arg_extreme(ops, "ArgMax", true);
  add_arg_extreme(ops, "ArgMin", false);
}

}  // namespace twinrun
