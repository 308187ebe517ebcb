#include "ops/common/matmul_operand.h"

#include "ops/common/error_rules.h"
#include "ops/common/int16_scaling.h"
#include "ops/common/lane_sums.h"

namespace twinrun {
namespace {

/// The pairs of terms that are compared, in each line.
constexpr int64_t kSamples = 128;
/// Radii up to this many unit roundoffs of their elements need no product of their own.
constexpr double kFuzz = 8;
/// The deviations allowed to the sum of one rounding of each term, in unit roundoffs of the root of their squares.
constexpr double kOperandDeviations = 3;

}  // namespace

void MatMulOperand::load(int64_t product, int64_t first, int64_t width) {
  if (product == product_ && first == first_) return;
  product_ = product;
  first_ = first;
  panel.width = width;
  panel.values.resize(depth_ * width);
  panel.radii.resize(factor_.is_exact ? 0 : depth_ * width);
  panel.sizes.resize(factor_.has_sizes ? depth_ * width : 0);
  factor_.read(product, first, panel);
  for (Vector* each : {&nonzero, &roots, &repeats, &absorbed, &means, &noise, &scales, &excursions})
    each->assign(width, 0);
  specials.clear();
  if (!measure()) note_specials();
  if (factor_.is_int16 || factor_.norm_roundings > 0) note_norms();
  if (factor_.is_int16) round_to_int16();
  note_excursions();
  square();
  count_repeats();
  note_noise();
}

bool MatMulOperand::measure() {
  const Weigher weight_of = weigher_;
  const int64_t width = panel.width;
  // The lanes of a short sum stay within the root of its terms' squares.
  const int64_t lanes = depth_ > kFewTerms ? kSumLanes : 1;
  lane_sums_.assign(lanes * width, 0);
  for (int64_t t = 0; t < depth_; ++t) {
    const double *x = &panel.values[t * width], *size = sizes() + t * width;
    double *sums = &lane_sums_[t % lanes * width], *counts = nonzero.data(), *peaks = scales.data();
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const double weight = weight_of(size[i]);
      sums[i] += x[i];
      counts[i] += weight != 0 ? 1.0 : 0.0;
      peaks[i] = weight > peaks[i] ? weight : peaks[i];
    }
  }
  for (int64_t lane = 0; lane < lanes; ++lane) {
    for (int64_t i = 0; i < width; ++i) means[i] += lane_sums_[lane * width + i];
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

const MatMulOperand::Vector& MatMulOperand::by_tap(int64_t begin, int64_t end) {
  const int64_t width = panel.width, taps = factor_.taps, channels = depth_ / taps;
  mapped_.resize((end - begin) * width);
  for (int64_t t = begin; t < end; ++t)
    std::copy_n(&panel.values[(t % channels * taps + t / channels) * width], width, &mapped_[(t - begin) * width]);
  return mapped_;
}

void MatMulOperand::note_norms() {
  const int64_t width = panel.width;
  norms.assign(width, 0);
  for (int64_t t = 0; t < depth_; ++t) {
    const double* x = &panel.values[t * width];
    double* sums = norms.data();
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) sums[i] += x[i] * x[i];
  }
  for (double& norm : norms) norm = norm < kOpen ? std::sqrt(norm) : 0;
}

void MatMulOperand::round_to_int16() {
  const int64_t width = panel.width;
  steps.assign(width, 0);
  for (int64_t t = 0; t < depth_; ++t) {
    for (int64_t i = 0; i < width; ++i) steps[i] = std::max(steps[i], std::abs(panel.values[t * width + i]));
  }
  for (int64_t i = 0; i < width; ++i) steps[i] = norms[i] > 0 ? int16_step(norms[i], steps[i], depth_) : 0;
  // A kernel sums the squares in float32, in lanes.
  const double step_error = (16 + static_cast<double>(depth_) / 64) * rounding_.working_unit;
  in_int16 = panel.values;
  ties.assign(in_int16.size(), 0);
  for (int64_t t = 0; t < depth_; ++t) {
    for (int64_t i = 0, at = t * width; i < width; ++i, ++at) {
      if (steps[i] == 0) continue;
      const double exact = in_int16[at] / steps[i], whole = std::rint(exact);
      in_int16[at] = whole * steps[i];
      if (0.5 - std::abs(exact - whole) <= step_error * std::abs(exact)) ties[at] = steps[i];
    }
  }
}

void MatMulOperand::note_excursions() {
  for (int64_t i = 0; i < panel.width && std::ssize(lane_sums_) > panel.width; ++i) {
    std::array<double, kSumLanes> sums{};
    for (int lane = 0; lane < kSumLanes; ++lane) sums[lane] = lane_sums_[lane * panel.width + i];
    if (const double largest = largest_lane_sum(sums); largest < kOpen) excursions[i] = largest;
  }
}

void MatMulOperand::square() {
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

void MatMulOperand::note_specials() {
  specials.resize(panel.width);
  for (size_t at = 0; at < panel.values.size(); ++at) {
    const double x = panel.values[at], radius = panel.radii.empty() ? 0 : panel.radii[at];
    Specials& line = specials[at % panel.width];
    line.is_open |= radius > 0 && !std::isfinite(x + radius);
    line.has_nan |= std::isnan(x) && radius == 0;
    line.has_infinity |= std::isinf(x);
  }
}

void MatMulOperand::count_repeats() {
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

void MatMulOperand::note_noise() {
  const double unit = factor_.unit + rounding_.working_unit * (factor_.is_exact || is_inexact ? 1 : kFuzz);
  for (int64_t i = 0; i < panel.width; ++i) {
    // In the working type, the sum's own bound covers equal terms that round alike.
    const double alike = factor_.unit > 0 ? repeats[i] * roots[i] : 0;
    noise[i] =
        unit * std::min(roots[i], factor_.unit > 0 ? in_quadrature(kOperandDeviations, alike) : kOperandDeviations);
  }
}

}  // namespace twinrun
