#include "ops/nn/normalization_error.h"

#include "ops/math/reduce_errors.h"

namespace twinrun {
namespace {

struct Statistics {
  Ball mean, inverse_deviation;
};

/// The variance is taken around the mean, whose own error then counts only by its square; or around a running mean, as
/// Welford's is, whose roundings count in proportion to the deviation.
Statistics statistics_of(std::vector<Ball>& lane, bool subtracts_mean, double epsilon, const Rounding& rounding,
                         const Spread& spread) {
  const Ball mean = subtracts_mean ? mean_of(lane, rounding, spread) : Ball{};
  for (Ball& x : lane) x = x + Ball{-mean.mid};
  const Ball squares = rounding.round(sum_of_squares_of(lane, rounding, spread), 4);
  const Ball mean_square = squares / Ball{static_cast<double>(lane.size())};
  const double running = 4 * rounding.working_unit * std::abs(mean.mid) * std::sqrt(mean_square.mid);
  const Ball variance = mean_square + Ball{epsilon, mean.radius * mean.radius + (running < kOpen ? running : 0)};
  return {mean, rounding.round(Ball{1} / square_root(rounding.round(variance)), 4)};
}

}  // namespace

void bound_normalization(ErrorContext& c, const Normalization& n) {
  const Balls x(c.bounded(0));
  if (x.size() == 0) return c.run_reference();
  const Rounding rounding = c.rounding(), working(c.dtype(0) == DType::f64 ? DType::f64 : DType::f32);
  const double epsilon = c.float_attr("epsilon", 1e-5);
  std::vector<Statistics> rows(x.size() / n.length);
  parallel_for(std::ssize(rows), 32 * n.length, [&](int64_t begin, int64_t end) {
    std::vector<Ball> lane(n.length);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i < n.length; ++i) lane[i] = x[row * n.length + i];
      rows[row] = statistics_of(lane, n.subtracts_mean, epsilon, working, c.bounded(0).spread);
    }
  });
  // The standard rounds the normalized value to the data's type before it scales it.
  const double unit = std::max(rounding.unit, Rounding(c.dtype(0)).unit) + 4 * working.unit;
  bound_each(c, [&](int64_t i) {
    const auto& [mean, inverse_deviation] = rows[i / n.length];
    const int64_t parameter = i / n.per_parameter % n.scale.size();
    const Ball factor = inverse_deviation * n.scale[parameter], scaled = (x[i] + -mean) * factor;
    // Implementations also compute x × factor + shift, and then cancel what they have rounded.
    const double own = unit * std::abs(scaled.mid) + 4 * working.unit * std::abs(mean.mid * factor.mid);
    const Ball y = scaled + n.bias[parameter];
    return std::isfinite(y.mid)
               ? rounding.round({y.mid, y.radius + own + rounding.tiny * (1 + std::abs(n.scale.mid(parameter)))})
               : y;
  });
  for (const int output : {1, 2}) {
    if (!c.has_output(output)) continue;
    const Rounding stash(c.output_type(output).dtype);
    BallWriter writer(c.output_type(output).dtype, c.output_shape(output));
    for (int64_t i = 0; const Statistics& row : rows)
      writer.set(i++, stash.round(output == 1 ? row.mean : row.inverse_deviation));
    c.set(output, writer);
  }
}

}  // namespace twinrun
