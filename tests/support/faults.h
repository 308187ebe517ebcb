// The ways in which the faulty backend spoils a result.
#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "runtime/core/elements.h"
#include "runtime/core/text.h"
#include "runtime/execution/layout.h"
#include "runtime/graph/error_context.h"
#include "twinrun/error.h"

namespace twinrun {

/// One axis of a tensor in memory.
struct FaultAxis {
  int64_t stride = 1, length = 1;

  FaultAxis(const Tensor& tensor, Layout layout, int axis) {
    if (axis < 0 || axis >= tensor.rank()) return;
    stride = strides_of(tensor.shape(), layout)[axis];
    length = tensor.shape()[axis];
  }
  int64_t index(int64_t position) const { return position / stride % length; }
  bool is_last(int64_t position) const { return index(position) == length - 1; }
};

/// The median of the magnitudes that are not 0, masks apart. A sum's terms are at least about so large.
inline double typical_magnitude(std::vector<double> values) {
  std::erase_if(values, [](double x) { return x == 0 || !std::isfinite(x) || x <= kLargestMask; });
  if (values.empty()) return 1;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle, {}, [](double x) { return std::abs(x); });
  return std::abs(*middle);
}

/// Of those that are not all 0.
inline int64_t smallest_channel(const std::vector<double>& values, const FaultAxis& channels) {
  std::vector<double> peaks(channels.length);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    peaks[channels.index(i)] = std::max(peaks[channels.index(i)], std::abs(values[i]));
  return std::ranges::min_element(peaks, {}, [](double peak) { return peak > 0 ? peak : kOpen; }) - peaks.begin();
}

/// - scale: every element is multiplied by `factor`.
/// - element: one is off by 1% of itself, or of a typical one if that is larger; a byte by 1% of its range.
/// - channel: the smallest channel is negated; in bytes, mirrored.
/// - row, column: the last one is 0.
/// - edge: the last column repeats the one before it, as if the padding there had been forgotten.
/// - nan: NaNs become 0. poison: one element becomes NaN.
inline void spoil(Tensor& output, Layout layout, std::string_view fault, double factor) {
  std::vector<double> values = to_doubles(output);
  const FaultAxis columns(output, layout, output.rank() - 1), rows(output, layout, output.rank() - 2);
  const bool are_floats = is_float(output.dtype());
  const auto lowest = static_cast<double>(are_floats ? 0 : lowest_integer(output.dtype()));
  double& one = values[values.size() * 2 / 3];
  const auto change_each = [&](const auto& changed) {
    for (int64_t i = 0; i < output.size(); ++i) values[i] = changed(i, values[i]);
  };
  if (fault == "scale") {
    change_each([&](int64_t, double x) {
      return are_floats ? x * factor : std::clamp(std::round(x * factor), lowest, lowest + 255);
    });
  } else if (fault == "element") {
    one += are_floats ? 0.01 * std::max(std::abs(one), typical_magnitude(values)) : one < lowest + 128 ? 3 : -3;
  } else if (fault == "channel") {
    const FaultAxis channels =
        output.rank() == 4 || layout == Layout::channels_last ? FaultAxis(output, layout, 1) : columns;
    const int64_t smallest = smallest_channel(values, channels);
    change_each([&](int64_t i, double x) {
      return channels.index(i) != smallest ? x : are_floats ? -x : 2 * lowest + 255 - x;
    });
  } else if (fault == "row" || fault == "column") {
    change_each([&](int64_t i, double x) { return (fault == "row" ? rows : columns).is_last(i) ? 0 : x; });
  } else if (fault == "edge") {
    change_each(
        [&](int64_t i, double x) { return columns.length > 1 && columns.is_last(i) ? values[i - columns.stride] : x; });
  } else if (fault == "nan") {
    change_each([](int64_t, double x) { return std::isnan(x) ? 0 : x; });
  } else if (fault == "poison") {
    one = are_floats ? std::nan("") : one;
  } else {
    throw UsageError(message("there is no fault '{}'", fault));
  }
  // What stays the same keeps its bits, those of a NaN or a negative zero too.
  for (int64_t i = 0; i < output.size(); ++i) {
    if (float_distance(values[i], get_double(output, i)) > 0) set_double(output, i, values[i]);
  }
}

}  // namespace twinrun
