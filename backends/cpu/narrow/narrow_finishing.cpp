#include "backends/cpu/narrow/narrow_finishing.h"
#include "ops/fused/narrow.h"
#include "ops/quantization/quantize.h"

#include <algorithm>

namespace twinrun::cpu {

namespace {

Finishing float_finishing(const PrepareContext& c, int64_t columns, bool adds_bytes) {
  const bool convolves = c.node().is("NarrowConv");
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

}  // namespace

NarrowFinishing::NarrowFinishing(const PrepareContext& c, int64_t columns)
    : columns_(columns),
      width_(ceil_div(columns, simd::lanes()) * simd::lanes()),
      adds_bytes_(c.has_input(kFusedAddend) && kBytes.contains(c.dtype(kFusedAddend))),
      is_calibrated_(c.flag_attr("calibrated")),
      floats_(float_finishing(c, columns, adds_bytes_)),
      finish_{.are_integers = c.dtype(0) != DType::bf16, .zero = static_cast<int32_t>(c.int_attr("result_zero", 0))} {
  const DType result = c.output_type(0).dtype;
  if (result == DType::f32) overwritable_ = floats_.overwritable_input();
  if (!adds_bytes_) return;
  if (kBytes.contains(result) && c.may_overwrite(kFusedAddend)) overwritable_ = kFusedAddend;
  finish_.least = static_cast<float>(lowest_integer(c.dtype(kFusedAddend)) - c.int_attr("unit_zero"));
  finish_.most = finish_.least + 255;
  finish_.unit = static_cast<float>(c.float_attr("unit"));
  finish_.addend_scale = static_cast<float>(c.float_attr("addend_scale"));
  finish_.addend_zero = static_cast<float>(c.int_attr("addend_zero"));
}

NarrowFinishing::Taker::Taker(const NarrowFinishing& f, const RunContext& r, float* scratch,
                              simd::ClippingMeter& clipping)
    : finish_(f.finish_), activation_(f.floats_.activation()) {
  const simd::Finish floats = f.floats_.in_kernel(r);
  const auto stride = [&](DType dtype) { return f.columns_ * static_cast<int64_t>(byte_width(dtype)); };
  result = {r.output().dtype(), r.out<std::byte>(), stride(r.output().dtype())};
  if (floats.addend != nullptr)
    addend = {DType::f32, reinterpret_cast<const std::byte*>(floats.addend), stride(DType::f32)};
  if (f.adds_bytes_) addend = {r.input(kFusedAddend).dtype(), r.in<std::byte>(kFusedAddend), f.columns_};

  static constexpr float kNoBias = 0;
  const std::span<float> scale(scratch, f.width_), bias(scratch + f.width_, f.width_),
      factor(scratch + 2 * f.width_, f.width_);
  const auto in_units = [unit = finish_.unit](float value) { return value / unit; };
  spread(floats.bias != nullptr ? std::span(floats.bias, f.columns_) : std::span(&kNoBias, 1), bias, in_units);
  if (finish_.are_integers) spread(r.input(kNarrowScale).values<float>(), scale, in_units);
  finish_.scale = scale.data();
  finish_.bias = bias.data();
  finish_.low = floats.low;
  finish_.high = floats.high;
  if (!kBytes.contains(result.dtype)) return;

  const std::span<const float> steps = r.input(kNarrowResultScale).values<float>();
  spread(steps, factor, [](float value) { return 1 / value; });
  if (f.is_calibrated_) {
    clipping.set_scales(steps);
    finish_.clipping = &clipping;
  }
  finish_.clipping_factor = factor.data();
  const bool bounds_scale = steps.size() == 1 || (!f.adds_bytes_ && floats.low == 0 && std::isinf(floats.high));
  if (finish_.are_integers && !activation_ && addend.dtype != DType::f32 && bounds_scale) {
    count_in_steps(scale, bias, factor);
  } else {
    finish_.factor = factor.data();
  }
}

// That saves a multiplication and a clamp for each result, which is much where the sums are short.
void NarrowFinishing::Taker::count_in_steps(std::span<float> scale, std::span<float> bias,
                                            std::span<const float> factor) {
  if (addend.dtype == DType::undefined) {
    for (const std::span<float> row : {scale, bias})
      std::ranges::transform(row, factor, row.begin(), std::multiplies());
  }
  finish_.unit *= factor[0];
  finish_.addend_scale *= factor[0];
  const auto lowest = static_cast<float>(lowest_integer(result.dtype) - finish_.zero);
  for (float* bound : {&finish_.low, &finish_.high}) {
    *bound *= factor[0];
    if (finish_.clipping == nullptr) *bound = std::clamp(*bound, lowest, lowest + 255);
  }
}

std::optional<simd::NarrowFinish> NarrowFinishing::Taker::finish_for(const simd::Sums& sums, int64_t top,
                                                                     int64_t left) const {
  simd::NarrowFinish finish = finish_;
  for (const float** row : {&finish.scale, &finish.bias}) *row += left;
  if (finish.factor != nullptr) finish.factor += left;
  if (finish.clipping != nullptr) finish.clipping_factor += left;
  finish.addend = rows_from(addend, top, left);
  finish.result = activation_ ? float_rows(sums.data, sums.stride) : rows_from(result, top, left);
  return finish;
}

void NarrowFinishing::Taker::take(const simd::Sums& sums, int64_t top, int64_t left) const {
  if (!activation_) return;
  simd::apply(*activation_, sums.data, sums.data, sums.columns, sums.rows, sums.stride);
  simd::finish(sums, {.result = rows_from(result, top, left),
                      .factor = finish_.factor != nullptr ? finish_.factor + left : nullptr,
                      .zero = finish_.zero,
                      .clipping = finish_.clipping,
                      .clipping_factor = finish_.clipping != nullptr ? finish_.clipping_factor + left : nullptr});
}

}  // namespace twinrun::cpu
