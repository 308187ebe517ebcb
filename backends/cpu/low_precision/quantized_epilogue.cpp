#include "backends/cpu/low_precision/quantized_epilogue.h"
#include "backends/cpu/operators/low_precision.h"
#include "ops/quantization/quantize.h"

#include <algorithm>

namespace twinrun::cpu {

namespace {

EpiloguePlan float_stages_of(const PrepareContext& c, int64_t columns, bool adds_bytes) {
  const bool convolves = c.node().is("LowPrecisionConv");
  std::vector<int> addends;
  if (c.has_input(kFusedBias) && !convolves) addends.push_back(kFusedBias);
  if (c.has_input(kFusedAddend) && !adds_bytes) addends.push_back(kFusedAddend);
  return {c, convolves ? Layout::channels_last : Layout::plain, columns,
          convolves && c.has_input(kFusedBias) ? kFusedBias : -1, addends};
}

/// Fills a row from one number, or from one for each column.
template <class Change>
void spread(std::span<const float> values, std::span<float> row, const Change& change) {
  if (values.size() == 1) return std::fill(row.begin(), row.end(), change(values[0]));
  std::fill(std::ranges::transform(values, row.begin(), change).out, row.end(), 0.0F);
}

/// Folds the result's scale into the other factors and the bounds. That saves a multiplication and a clamp for each
/// result, which is much where K is small.
void count_in_steps(Epilogue& e, std::span<float> scale, std::span<float> bias, std::span<const float> factor) {
  if (e.addend.data == nullptr) {
    for (const std::span<float> row : {scale, bias})
      std::ranges::transform(row, factor, row.begin(), std::multiplies());
  }
  e.byte_addend.unit *= factor[0];
  e.byte_addend.scale *= factor[0];
  const auto lowest = static_cast<float>(lowest_integer(e.result.dtype) - e.quantizer.zero);
  for (float* bound : {&e.low, &e.high}) {
    *bound *= factor[0];
    if (e.quantizer.clipping == nullptr) *bound = std::clamp(*bound, lowest, lowest + 255);
  }
}

}  // namespace

QuantizedEpiloguePlan::QuantizedEpiloguePlan(const PrepareContext& c, int64_t columns, int64_t width)
    : columns_(columns),
      width_(width),
      has_integers_(c.dtype(0) != DType::bf16),
      adds_bytes_(c.has_input(kFusedAddend) && kBytes.contains(c.dtype(kFusedAddend))),
      is_calibrated_(c.flag_attr("calibrated")),
      floats_(float_stages_of(c, columns, adds_bytes_)),
      result_zero_(static_cast<int32_t>(c.int_attr("result_zero", 0))) {
  const DType result = c.output_type(0).dtype;
  if (result == DType::f32) overwritable_ = floats_.overwritable_input();
  if (!adds_bytes_) return;
  if (kBytes.contains(result) && c.may_overwrite(kFusedAddend)) overwritable_ = kFusedAddend;
  const auto least = static_cast<float>(lowest_integer(c.dtype(kFusedAddend)) - c.int_attr("unit_zero"));
  byte_addend_ = {.least = least,
                  .most = least + 255,
                  .unit = static_cast<float>(c.float_attr("unit")),
                  .scale = static_cast<float>(c.float_attr("addend_scale")),
                  .zero = static_cast<float>(c.int_attr("addend_zero"))};
}

Epilogue QuantizedEpiloguePlan::for_run(const RunContext& r, float* scratch, ClippingMeter& clipping) const {
  Epilogue e = floats_.for_run(r);
  e.byte_addend = byte_addend_;
  if (adds_bytes_) e.addend = {r.in<void>(kFusedAddend), columns_, r.input(kFusedAddend).dtype()};

  static constexpr float kNoBias = 0;
  const std::span<float> scale(scratch, width_), bias(scratch + width_, width_), factor(scratch + 2 * width_, width_);
  const auto in_units = [unit = byte_addend_.unit](float value) { return value / unit; };
  spread(e.bias != nullptr ? std::span(e.bias, columns_) : std::span(&kNoBias, 1), bias, in_units);
  if (has_integers_) spread(r.input(kAccumulatorScale).values<float>(), scale, in_units);
  e.scale = scale.data();
  e.bias = bias.data();
  if (!kBytes.contains(e.result.dtype)) return e;

  const std::span<const float> steps = r.input(kQuantizedResultScale).values<float>();
  spread(steps, factor, [](float value) { return 1 / value; });
  e.quantizer = {
      .zero = result_zero_, .clipping = is_calibrated_ ? &clipping : nullptr, .clipping_factor = factor.data()};
  if (is_calibrated_) clipping.set_scales(steps);
  const bool bounds_scale = steps.size() == 1 || (!adds_bytes_ && e.low == 0 && std::isinf(e.high));
  if (has_integers_ && !e.activation && (adds_bytes_ || e.addend.data == nullptr) && bounds_scale) {
    count_in_steps(e, scale, bias, factor);
  } else {
    e.quantizer.factor = factor.data();
  }
  return e;
}

}  // namespace twinrun::cpu
