#include "ops/math/reduce_errors.h"

#include "ops/common/op.h"

namespace twinrun {
namespace {

constexpr int64_t kWorkPerElement = 16;

double logarithm(double x) { return std::log(x); }

}  // namespace

Ball mean_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread) {
  const Ball mean = sum_of(lane, rounding, spread) / Ball{static_cast<double>(lane.size())};
  return mean.radius > 0 ? rounding.round(mean) : mean;
}

Ball product_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& /*spread*/) {
  Ball product{1};
  double largest = 1, smallest = 1;
  for (const Ball& x : lane) {
    product = product * x;
    if (std::isfinite(x.mid) && x.mid != 0) (std::abs(x.mid) > 1 ? largest : smallest) *= std::abs(x.mid);
  }
  // In some order, a partial product overflows or underflows.
  if (largest > rounding.largest || (smallest < rounding.tiny && !std::isfinite(product.mid)))
    return {product.mid, kOpen};
  if (smallest < rounding.tiny) product.radius += rounding.tiny * largest;
  return rounding.round(product, static_cast<double>(lane.size()) * rounding.unit / rounding.working_unit);
}

Ball sum_of_squares_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread) {
  std::vector<Ball> squares(lane.size());
  std::ranges::transform(lane, squares.begin(), [](const Ball& x) { return x * x; });
  const Ball sum = sum_of(squares, rounding, spread);
  return sum.radius > 0 ? rounding.round(sum) : sum;
}

Ball l1_norm_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread) {
  std::vector<Ball> sizes(lane.size());
  std::ranges::transform(lane, sizes.begin(), [](const Ball& x) { return Ball{std::abs(x.mid), x.radius}; });
  return sum_of(sizes, rounding, spread);
}

Ball l2_norm_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread) {
  const auto root = [](double x) { return std::sqrt(max_or_nan(x, 0)); };
  return rounding.apply(root, sum_of_squares_of(lane, rounding, spread), {.relative = 2});
}

Ball log_sum_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread) {
  return rounding.apply(logarithm, sum_of(lane, rounding, spread), kLibrary);
}

Exponentials exponentials_of(std::span<const Ball> lane, const Rounding& rounding) {
  Exponentials e{.peak = -kInfinity};
  for (const Ball& x : lane) e.peak = max_or_nan(e.peak, x.mid);
  std::vector<Ball> mids;
  bool is_open = false;
  for (const Ball& x : lane) {
    const double shifted = x.mid - e.peak, term = std::exp(shifted);
    // The subtraction and the exponential's reduction of its range both round in proportion to the argument.
    const double reach = x.radius + rounding.working_unit * (kLibrary.relative + 3 * std::abs(shifted));
    const double radius = !std::isfinite(shifted) ? 0
                          : reach < 1             ? term * reach * (1 + reach)
                                                  : std::exp(shifted + reach);
    is_open = is_open || x.is_open();
    e.terms.push_back({term, std::min(radius, rounding.working_largest)});
    mids.push_back({term});
  }
  e.total = sum_of(mids, rounding, {});
  if (is_open) e.total.radius = kOpen;
  return e;
}

Ball log_sum_exp_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& /*spread*/) {
  Exponentials e = exponentials_of(lane, rounding);
  if (!std::isfinite(e.peak)) return {e.peak, e.total.is_open() ? kOpen : 0};
  for (const Ball& term : e.terms) e.total.radius += term.radius;
  return rounding.round(Ball{e.peak} + rounding.apply(logarithm, e.total, kLibrary));
}

void bound_lanes(ErrorContext& c, const Bounded& lanes, LaneRule rule) {
  const Balls x(lanes);
  const Rounding rounding = c.rounding();
  BallWriter writer(c.dtype(0), c.output_shape());
  const int64_t count = writer.values().size(), length = count > 0 ? x.size() / count : 0;
  parallel_for(count, length * kWorkPerElement, [&](int64_t begin, int64_t end) {
    std::vector<Ball> lane(length);
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t j = 0; j < length; ++j) lane[j] = x[i * length + j];
      writer.set(i, rounding.round_unless_exact(rule(lane, rounding, lanes.spread)));
    }
  });
  c.set(0, writer);
  ++c.bound().spread.sums;
}

void bound_extreme(ErrorContext& c, const Bounded& lanes, bool wants_largest) {
  c.run_reference();
  c.bound().tipping = Tipping::tie;
  const Tensor chosen = c.output();
  if (lanes.is_exact() || chosen.size() == 0) return;
  const Balls x(lanes);
  const int64_t length = x.size() / chosen.size();
  const bool prefers_last = c.flag_attr("select_last_index");
  const auto beats = [=](int64_t lane, int64_t index, int64_t rival) {
    const Ball a = x[lane * length + index], b = x[lane * length + rival];
    if (a.is_open() || b.is_open()) return true;
    if (std::isnan(a.mid) || std::isnan(b.mid))
      return !std::isnan(b.mid) || (std::isnan(a.mid) && (index > rival) == prefers_last);
    const double best = wants_largest ? a.high() : -a.low(), worst = wants_largest ? b.low() : -b.high();
    return best > worst || (best == worst && (index > rival) == prefers_last);
  };
  Tensor radii(DType::f32, chosen.shape());
  for (int64_t lane = 0; lane < chosen.size(); ++lane) {
    const int64_t winner = get_int(chosen, lane);
    int64_t furthest = 0;
    for (int64_t i = 0; i < length; ++i)
      furthest = beats(lane, i, winner) ? std::max(furthest, std::abs(i - winner)) : furthest;
    set_int(radii, lane, furthest);
  }
  c.bound().radii = radii;
  c.bound().admits = [=](const Tensor& got, int64_t lane) {
    const int64_t index = get_int(got, lane);
    bool wins = index >= 0 && index < length;
    for (int64_t rival = 0; wins && rival < length; ++rival) wins = rival == index || beats(lane, index, rival);
    return wins;
  };
}

void transform_lanes(ErrorContext& c, const AxisSplit& lanes, const std::function<void(std::span<Ball>)>& transform) {
  const Balls x(c.bounded(0));
  if (x.size() == 0) return;
  BallWriter writer(c.dtype(0), c.shape(0));
  parallel_for(lanes.outer * lanes.inner, lanes.length * kWorkPerElement, [&](int64_t begin, int64_t end) {
    std::vector<Ball> lane(lanes.length);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i / lanes.inner * lanes.length * lanes.inner + i % lanes.inner;
      for (int64_t j = 0; j < lanes.length; ++j) lane[j] = x[first + j * lanes.inner];
      transform(lane);
      for (int64_t j = 0; j < lanes.length; ++j) writer.set(first + j * lanes.inner, lane[j]);
    }
  });
  c.set(0, writer);
}

}  // namespace twinrun
