#include "ops/common/lowered_operands.h"

#include "ops/common/block_bytes.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun {
namespace {

constexpr double kUnit = 0x1p-24;

Bounded through_bytes(const OpRegistry& ops, const Bounded& x, const LayerPrecision& precision, int axis) {
  const Shape channels{std::ssize(precision.scales)};
  const Bounded scales{Tensor::of(channels, precision.scales)},
      zeros{broadcast_to(tensor_from_ints(DType::u8, {}, {precision.zero_point}), channels)};
  const Attributes along{{"axis", int64_t{axis}}};
  const Bounded bytes = evaluate_bounded(ops, "QuantizeLinear", {x, scales, zeros}, along);
  return evaluate_bounded(ops, "DequantizeLinear", {bytes, scales, zeros}, along);
}

/// Each weight takes its channel's scale, and each column's largest becomes 127. A factor that a backend has folded
/// into a column changes nothing, except where a weight lies on the edge between two steps.
Bounded in_bytes(const Bounded& weights, const std::vector<float>& scales, int summed_axis) {
  constexpr double kLargestStep = 127, kRoundings = 16;
  const Shape& shape = weights.value.tensor().shape();
  const auto [outer, channels, inner] = split_at(shape, summed_axis);
  const Balls w(weights);
  const auto for_each = [&, channels = channels, inner = inner](const auto& visit) {
    for (int64_t i = 0; i < w.size(); ++i)
      visit(i, summed_axis == 0 ? i % inner : i / (channels * inner), scales[i / inner % channels]);
  };
  std::vector<double> steps(summed_axis == 0 ? inner : outer, std::numeric_limits<float>::min());
  for_each([&](int64_t i, int64_t column, double scale) {
    steps[column] = std::max(steps[column], std::abs(w.mid(i)) * scale / kLargestStep);
  });
  BallWriter writer(DType::f32, shape);
  for_each([&](int64_t i, int64_t column, double scale) {
    const double step = steps[column] / scale, exact = w.mid(i) / step, whole = std::round(exact);
    const bool may_tip = 0.5 - std::abs(exact - whole) <= kRoundings * kUnit * (std::abs(exact) + 1);
    writer.set(i, {whole * step, (may_tip ? step : 0) + 4 * kUnit * std::abs(whole * step)});
  });
  return {.value = writer.values(), .radii = writer.radii(), .spread = {.has_jumps = true}};
}

/// Data that is exact tells which way each element goes, so the bound stays as close as one for float32.
Bounded through_byte_blocks(const Bounded& x) {
  // Half a step either way has a deviation of 0.29 steps, and the unit holds six of those.
  if (!x.is_exact()) return rounded_in_blocks(x, kByteBlock, 2 / kMostByteSteps);
  const Tensor& given = x.value.tensor();
  const int64_t length = given.shape().back();
  Tensor rounded = given.clone();
  for (int64_t first = 0; first < given.size(); first += length) {
    const std::span<float> row = rounded.values<float>().subspan(first, length);
    if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) continue;
    for (int64_t start = 0; start < length; start += kByteBlock) {
      const std::span<float> block = row.subspan(start, std::min(kByteBlock, length - start));
      const float peak = std::abs(std::ranges::max(block, {}, [](float value) { return std::abs(value); }));
      for (float& value : block)
        value =
            peak > kLeastByteBlockPeak ? std::nearbyint(value * (kMostByteSteps / peak)) * (peak / kMostByteSteps) : 0;
    }
  }
  return {rounded};
}

}  // namespace

Bounded rounded_in_blocks(const Bounded& x, int64_t block, double unit) {
  const Shape& shape = x.value.tensor().shape();
  const Balls balls(x);
  BallWriter writer(x.value.dtype(), shape);
  for (int64_t start = 0; start < balls.size();) {
    const int64_t end = start + std::min(block, shape.back() - start % shape.back());
    double largest = 0;
    for (int64_t i = start; i < end; ++i) largest = std::max(largest, std::abs(balls.mid(i)));
    for (; start < end; ++start) writer.set(start, balls[start] + Ball{0, unit * largest});
  }
  return {
      .value = writer.values(), .radii = writer.radii(), .spread = {std::max(x.spread.sums, 1), x.spread.has_jumps}};
}

LoweredOperands::LoweredOperands(const ErrorContext& c, Bounded given_data, Bounded given_weights, int data_axis,
                                 int weights_axis)
    : data(std::move(given_data)), weights(std::move(given_weights)) {
  const Method* method = c.setting().method;
  if (method == nullptr) return;
  norm_roundings_ = method->pattern.norm_roundings;
  if (c.dtype(0) != DType::f32) return;
  if (method->pattern.has_byte_blocks) {
    data = through_byte_blocks(data);
    // A kernel scales whole sums, and not each term.
    data_unit_ = weights_unit_ = kUnit;
  } else if (method->pattern.block > 0) {
    data = rounded_in_blocks(data, method->pattern.block, 4 * kUnit);
  }
  const LayerPrecision& precision = method->precision;
  is_int16_ = precision.arithmetic == Arithmetic::i16;
  if (precision.arithmetic == Arithmetic::bf16) {
    weights_unit_ = Rounding(DType::bf16).unit;
    if (data.is_exact()) data.value = converted(converted(data.value.tensor(), DType::bf16), DType::f32);
    if (!data.is_exact()) data_unit_ = weights_unit_;
  } else if (precision.arithmetic == Arithmetic::f16) {
    if (weights.is_exact()) weights.value = converted(converted(weights.value.tensor(), DType::f16), DType::f32);
    if (!weights.is_exact()) weights_unit_ = Rounding(DType::f16).unit;
  } else if (precision.arithmetic == Arithmetic::int8 && std::ssize(precision.scales) == c.shape(0)[data_axis]) {
    data = through_bytes(*c.setting().ops, data, precision, data_axis);
    weights = in_bytes(weights, precision.scales, weights_axis);
  }
}

void LoweredOperands::widen(Factor& data_factor, Factor& weights_factor) const {
  data_factor.unit += data_unit_;
  weights_factor.unit += weights_unit_;
  data_factor.is_int16 = weights_factor.is_int16 = is_int16_;
  data_factor.norm_roundings = weights_factor.norm_roundings = norm_roundings_;
}

}  // namespace twinrun
