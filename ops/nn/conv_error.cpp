#include "ops/nn/conv_error.h"

#include "ops/common/error_rules.h"
#include "ops/common/lowered_operands.h"
#include "ops/nn/window.h"
#include "runtime/core/shape.h"

namespace twinrun {
namespace {

/// Each element becomes the largest magnitude within `reach` of it, along every spatial axis.
std::vector<float> neighbourhood_peaks(const Balls& x, const Shape& shape, int64_t reach) {
  std::vector<float> peaks(x.size()), before;
  for (int64_t i = 0; i < x.size(); ++i)
    peaks[i] = std::isfinite(x.mid(i)) ? static_cast<float>(std::abs(x.mid(i))) : 0;
  for (int axis = 2; axis < std::ssize(shape); ++axis) {
    const auto [outer, length, inner] = split_at(shape, axis);
    before = peaks;
    for (int64_t start = 0; start < x.size(); start += length * inner) {
      for (int64_t shift = inner; shift <= reach * inner; shift += inner) {
        for (int64_t i = start + shift; i < start + length * inner; ++i)
          peaks[i] = std::max(peaks[i], before[i - shift]);
        for (int64_t i = start + shift; i < start + length * inner; ++i)
          peaks[i - shift] = std::max(peaks[i - shift], before[i]);
      }
    }
  }
  return peaks;
}

/// The data, with a line for each position of the output.
class Windows {
 public:
  Windows(const Bounded& x, const Window& window, int64_t channels, const ErrorPattern& pattern)
      : x_(x),
        taps_(window_taps(window)),
        channels_(channels),
        kernel_(element_count(window.kernel)),
        plane_(element_count(window.input)),
        positions_(element_count(window.output)),
        pattern_(pattern) {
    if (pattern.reach > 0) peaks_ = neighbourhood_peaks(x_, x.value.tensor().shape(), pattern.reach);
  }

  void read(int64_t part, int64_t first, Panel& panel) const {
    x_.visit([&](const auto* mids, const auto* radii) {
      gather(mids, part, first, panel.width, panel.values.data());
      if (radii != nullptr) gather(radii, part, first, panel.width, panel.radii.data());
    });
    if (!panel.sizes.empty()) note_sizes(part, first, panel);
  }

 private:
  template <class T>
  void gather(const T* from, int64_t part, int64_t first, int64_t width, double* to) const {
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const T* plane = from + (part * channels_ + channel) * plane_;
      for (int64_t tap = 0; tap < kernel_; ++tap, to += width) {
        const int64_t* sources = &taps_[tap * positions_ + first];
        for (int64_t i = 0; i < width; ++i) to[i] = sources[i] < 0 ? 0 : plane[sources[i]];
      }
    }
  }

  /// See ErrorPattern.
  void note_sizes(int64_t part, int64_t first, Panel& panel) const {
    const int64_t width = panel.width;
    gather(peaks_.data(), part, first, width, panel.sizes.data());
    std::vector<double> largest(width), sizes(width);
    for (int64_t t = 0; t < channels_ * kernel_; ++t) {
      for (int64_t i = 0; i < width; ++i) largest[i] = std::max(largest[i], std::abs(panel.values[t * width + i]));
    }
    for (int64_t channel = 0; channel < channels_; ++channel) {
      double* rows = &panel.sizes[channel * kernel_ * width];
      std::ranges::fill(sizes, 0);
      for (int64_t tap = 0; tap < kernel_; ++tap) {
        for (int64_t i = 0; i < width; ++i) sizes[i] = std::max(sizes[i], rows[tap * width + i]);
      }
      for (int64_t i = 0; i < width; ++i)
        sizes[i] = pattern_.growth * std::min(sizes[i], pattern_.most_ratio * largest[i]);
      for (int64_t tap = 0; tap < kernel_; ++tap) std::ranges::copy(sizes, rows + tap * width);
    }
  }

  Balls x_;
  std::vector<int64_t> taps_;
  int64_t channels_, kernel_, plane_, positions_;
  ErrorPattern pattern_;
  std::vector<float> peaks_;
};

}  // namespace

void conv_error(ErrorContext& c) {
  BallWriter writer(c.dtype(0), c.output_shape());
  if (writer.values().size() == 0) return;
  const Shape x_shape = c.shape(0), w_shape = c.shape(1);
  const Window window = window_of(c, spatial_part(x_shape), spatial_part(w_shape));
  const int64_t groups = c.int_attr("group", 1), filters = w_shape[0] / groups, channels = w_shape[1];
  const int64_t taps = element_count(window.kernel), depth = channels * taps, positions = element_count(window.output);
  const Method* method = c.setting().method;
  const ErrorPattern pattern = method != nullptr && taps > 1 ? method->pattern : ErrorPattern{};
  const LoweredOperands operands(c, c.bounded(0), c.bounded(1), 1, 1);

  Factor left = strided_factor(operands.weights, filters, depth, {0}, depth, 1);
  left.read = [&, read = left.read](int64_t part, int64_t first, Panel& panel) {
    read(0, part % groups * filters + first, panel);
  };
  const Windows windows(operands.data, window, channels, pattern);
  Factor right{.lines = positions,
               .is_exact = operands.data.is_exact(),
               .spread = operands.data.spread,
               .has_sizes = pattern.reach > 0,
               .read = [&](int64_t part, int64_t first, Panel& panel) { windows.read(part, first, panel); }};
  if (channels > 1) left.taps = right.taps = taps;
  operands.widen(right, left);

  const Rounding rounding = c.rounding();
  const double roundings = sum_roundings(static_cast<double>(depth));
  const Balls bias(c.has_input(2) ? c.bounded(2) : Bounded{Tensor(DType::f32, {})}, {w_shape[0]});
  bound_matmuls(left, right, x_shape[0] * groups, depth, rounding, [&](const RowOfSums& sums) {
    const Ball addend = bias[sums.product % groups * filters + sums.row];
    sums.finish({&addend.mid, 1}, {&addend.radius, 1}, roundings, rounding);
    writer.set((sums.product * filters + sums.row) * positions + sums.first, sums.mids, sums.radii);
  });
  set_products(c, writer, depth);
}

}  // namespace twinrun
