// Operators that read an image at coordinates that come from data.
#include "ops/common/matrix.h"
#include "ops/common/op.h"
#include "ops/nn/conv.h"
#include "ops/vision/interpolation.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// Coordinates are held within this, far outside any image, so that they convert to integers.
constexpr double kFarthest = 0x1p50;

/// For a coordinate that is NaN, a tap that makes the sample NaN.
Taps taps_at(const Filter& filter, double x) {
  return std::isnan(x) ? Taps{{0, kNaN}} : filter.taps_around(std::clamp(x, -kFarthest, kFarthest));
}

class GridSampler {
 public:
  explicit GridSampler(const NodeView& node)
      : mode_(static_cast<Mode>(node.choice_attr("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}))),
        padding_(static_cast<Padding>(node.choice_attr("padding_mode", {"zeros", "border", "reflection"}))),
        aligns_corners_(node.flag_attr("align_corners")) {}

  bool is_nearest() const { return mode_ == Mode::nearest; }

  /// Along one axis, for a coordinate that runs from -1 to 1.
  Taps taps(double normalized, int64_t length, DType grid_type) const {
    const auto size = static_cast<double>(length);
    // Whether a point lies halfway between two cells is decided at the grid's own precision.
    const auto stored = [&](double x) -> double {
      return is_nearest() && grid_type != DType::f64 ? static_cast<float>(x) : x;
    };
    const double shifted = stored(std::clamp(normalized, -kFarthest, kFarthest) + 1);
    double x = aligns_corners_ ? stored(shifted * (size - 1)) / 2 : (stored(shifted * size) - 1) / 2;
    if (is_nearest()) x = std::nearbyint(padded(x, size));
    Taps taps = taps_at({.is_cubic = mode_ == Mode::cubic || mode_ == Mode::bicubic}, x);
    for (Tap& tap : taps) tap.position = static_cast<int64_t>(padded(static_cast<double>(tap.position), size));
    return taps;
  }

 private:
  /// The last two are the names of opset 16.
  enum class Mode : uint8_t { linear, nearest, cubic, bilinear, bicubic };
  enum class Padding : uint8_t { zeros, border, reflection };

  double padded(double x, double size) const {
    if (padding_ == Padding::zeros) return x;
    if (padding_ == Padding::reflection && size > 1) {
      const double edge = aligns_corners_ ? 0 : -0.5, span = aligns_corners_ ? size - 1 : size;
      x = edge + std::abs(std::remainder(x - edge, 2 * span));
    }
    return std::clamp(x, 0.0, std::max(0.0, size - 1));
  }

  Mode mode_;
  Padding padding_;
  bool aligns_corners_;
};

void grid_sample_shape(ShapeContext& c) {
  if (!GridSampler(c).is_nearest()) c.require_type(0, kNumbers | kBool);
  c.require_type(1, kFloats);
  c.require_rank(0, 3, kMany);
  const Dims& x = c.dims(0);
  Dims grid = unknown_dims(x.size());
  c.set_dims(0, grid);
  grid.front() = x[0];
  grid.back() = c.rank(0) - 2;
  c.require_dims(1, grid);
  Dims dims{x[0], x[1]};
  dims.insert(dims.end(), c.dims(1).begin() + 1, c.dims(1).end() - 1);
  c.set_dims(0, std::move(dims));
}

void grid_sample_reference(ReferenceContext& c) {
  Tensor& y = c.output();
  if (y.size() == 0) return;
  const GridSampler sampler(c);
  const Shape image = spatial_part(c.shape(0));
  const std::vector<double> grid = c.doubles(1), x = sampler.is_nearest() ? std::vector<double>{} : c.doubles(0);
  const auto [batch, channels, points] = split_at(y.shape(), 1);
  const int64_t plane = element_count(image), rank = std::ssize(image);
  for (int64_t point = 0; point < batch * points; ++point) {
    Taps taps{{0, 1}};
    for (int64_t axis = 0; axis < rank; ++axis) {
      const double coordinate = grid[point * rank + rank - 1 - axis];  // The grid lists the last axis first.
      taps = with_next_axis(taps, sampler.taps(coordinate, image[axis], c.dtype(1)), image[axis]);
    }
    if (taps.empty()) continue;
    for (int64_t part = point / points * channels; part < (point / points + 1) * channels; ++part) {
      const int64_t at = part * points + point % points;
      if (!sampler.is_nearest()) {
        set_double(y, at, weighted_sum(taps, x.data() + part * plane));
      } else if (!std::isnan(taps[0].weight)) {
        copy_elements(y, at, c.input(0), part * plane + taps[0].position);
      } else if (is_float(y.dtype())) {
        set_double(y, at, kNaN);
      }
    }
  }
}

constexpr int kOffsets = 2, kBias = 3, kMask = 4;

void deform_conv_shape(ShapeContext& c) {
  c.require_same_type({0, 1, kOffsets, kBias, kMask});
  describe_convolution(c, 1);
  const int64_t groups = c.int_attr("offset_group", 1);
  const Dim& channels = c.dim(0, 1);
  if (groups < 1 || (channels.is_number() && channels.number() % groups != 0)) {
    c.fail("offset_group is {}, which does not divide the {} channels", groups, channels);
  }
  Dims dims = c.output_type(0).dims.value();
  c.require_dims(kBias, {dims[1]});
  dims[1] = product(spatial_part(c.dims(1))) * groups;
  c.require_dims(kMask, dims);
  dims[1] = dims[1] * (c.rank(0) - 2);
  c.require_dims(kOffsets, dims);
}

/// For one item of the batch: [channel, kernel position, output position].
std::vector<double> deformed_columns(const ShapeContext& c, const Window& window, const double* image, int64_t item) {
  const int64_t channels = c.shape(0)[1], groups = c.int_attr("offset_group", 1), rank = std::ssize(window.input);
  const int64_t cells = element_count(window.kernel), points = element_count(window.output),
                plane = element_count(window.input);
  std::vector<double> columns = working_space<double>(channels * cells, points);
  for (int64_t field = 0; field < groups * cells; ++field) {
    const int64_t group = field / cells, cell = field % cells, row = item * groups * cells + field;
    const Shape in_kernel = unravel(cell, window.kernel);
    Shape at(rank, 0);
    for (int64_t point = 0; point < points; ++point, next_index(at, window.output)) {
      Taps taps{{0, 1}};
      for (int64_t axis = 0; axis < rank; ++axis) {
        const int64_t regular =
            at[axis] * window.strides[axis] + in_kernel[axis] * window.dilations[axis] - window.pads_begin[axis];
        const double offset = get_double(c.input(kOffsets), (row * rank + axis) * points + point);
        taps = with_next_axis(taps, taps_at({}, static_cast<double>(regular) + offset), window.input[axis]);
      }
      const double mask = c.has_input(kMask) ? get_double(c.input(kMask), row * points + point) : 1;
      for (int64_t channel = group * channels / groups; channel < (group + 1) * channels / groups; ++channel) {
        columns[(channel * cells + cell) * points + point] = mask * weighted_sum(taps, image + channel * plane);
      }
    }
  }
  return columns;
}

void deform_conv_reference(ReferenceContext& c) {
  std::vector<double> y(c.output().size());
  if (y.empty()) return;
  const Shape x_shape = c.shape(0), w_shape = c.shape(1);
  const Window window = window_of(c, spatial_part(x_shape), spatial_part(w_shape));
  const std::vector<double> x = c.doubles(0), w = c.doubles(1);
  const int64_t groups = c.int_attr("group", 1), sample = element_count(x_shape, 1, x_shape.size());
  const MatrixSizes sizes{w_shape[0] / groups, element_count(window.output), element_count(w_shape, 1, w_shape.size())};
  if (c.has_input(kBias)) {
    const std::vector<double> bias = c.doubles(kBias);
    for (size_t i = 0; i < y.size(); ++i) y[i] = bias[i / sizes.n % bias.size()];
  }
  for (int64_t item = 0; item < x_shape[0]; ++item) {
    const std::vector<double> columns = deformed_columns(c, window, x.data() + item * sample, item);
    for (int64_t group = 0; group < groups; ++group) {
      multiply_add(w.data() + group * sizes.m * sizes.k, columns.data() + group * sizes.k * sizes.n,
                   y.data() + (item * groups + group) * sizes.m * sizes.n, sizes);
    }
  }
  c.store(0, y);
}

}  // namespace

void add_sampling_ops(OpRegistry& ops) {
  ops.add({.name = "GridSample",
           .since = 16,
           .inputs = {2},
           .attributes = "align_corners mode padding_mode",
           .types = kNumbers | kBool | kString | kComplex,
           .shape = grid_sample_shape,
           .reference = grid_sample_reference});
  ops.add({.name = "DeformConv",
           .since = 19,
           .inputs = {3, 5},
           .attributes = "dilations group kernel_shape offset_group pads strides",
           .types = kFloats,
           .shape = deform_conv_shape,
           .reference = deform_conv_reference,
           .flops = [](const ShapeContext& c) { return convolution_flops(c, 1); }});
}

}  // namespace twinrun
