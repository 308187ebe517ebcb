// Operators that undo a sliding window: each input position is spread over the output.
#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/matmul_error.h"
#include "ops/common/matrix.h"
#include "ops/common/op.h"
#include "ops/nn/window.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// Adds columns[channel, kernel position, window] to the image that the windows slid over.
template <class T>
void add_columns(const T* columns, const std::vector<int64_t>& taps, int64_t channels, T* image, int64_t plane) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap : taps) {
      if (tap >= 0) image[channel * plane + tap] += *columns;
      ++columns;
    }
  }
}

/// For each kernel position, and within that each input position: the position written in one channel of the output.
std::vector<int64_t> spread_taps(Window window) {
  std::swap(window.input, window.output);
  return window_taps(window);
}

void conv_transpose_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  c.require_rank(1, 3, kMany);
  const Dims& w = c.dims(1);
  const int64_t groups = c.int_attr("group", 1);
  if (groups < 1 || (w[0].is_number() && w[0].number() % groups != 0)) {
    c.fail("filters of shape {} cannot be split into {} groups", w, groups);
  }
  Dims dims = unknown_dims(w.size());
  dims[1] = w[1] * groups;
  c.set_dims(0, dims);
  c.require_dims(2, {dims[1]});
  c.require_rank(0, c.rank(1));
  const Dims& x = c.dims(0);
  if (x[1].conflicts_with(w[0])) c.fail("filters of shape {} do not fit '{}', of shape {}", w, c.input_name(0), x);
  const Shape kernel = spatial_part(c.shape(1));
  if (c.has_attr("kernel_shape") && c.ints_attr("kernel_shape") != kernel) {
    c.fail("kernel_shape is {}, but the filters have shape {}", c.ints_attr("kernel_shape"), w);
  }
  dims[0] = x[0];
  std::ranges::copy(transposed_window_output(c, spatial_part(x), kernel), dims.begin() + 2);
  c.set_dims(0, std::move(dims));
}

void conv_transpose_reference(ReferenceContext& c) {
  std::vector<double> y(c.output().size());
  if (y.empty()) return;
  const Shape x_shape = c.shape(0), w_shape = c.shape(1);
  const Window window = transposed_window_of(c, spatial_part(x_shape), spatial_part(w_shape));
  const std::vector<int64_t> taps = spread_taps(window);
  const int64_t groups = c.int_attr("group", 1), channels = w_shape[1], plane = element_count(window.output);
  const MatrixSizes sizes{channels * element_count(window.kernel), element_count(window.input), w_shape[0] / groups};
  const std::vector<double> x = c.doubles(0);
  const std::vector<double> w = to_doubles(transposed(c.input(1).reshaped({groups, sizes.k, sizes.m}), {0, 2, 1}));

  for (int64_t part = 0; part < x_shape[0] * groups; ++part) {
    std::vector<double> columns = working_space<double>(sizes.m, sizes.n);
    multiply_add(w.data() + part % groups * sizes.m * sizes.k, x.data() + part * sizes.k * sizes.n, columns.data(),
                 sizes);
    add_columns(columns.data(), taps, channels, y.data() + part * channels * plane, plane);
  }
  if (c.has_input(2)) {
    const std::vector<double> bias = c.doubles(2);
    for (size_t i = 0; i < y.size(); ++i) y[i] += bias[i / plane % bias.size()];
  }
  c.store(0, y);
}

/// Each tap's sum over the channels is bounded by itself. An implementation may keep one running sum for all the taps.
void conv_transpose_error(ErrorContext& c) {
  BallWriter writer(c.dtype(0), c.output_shape());
  if (writer.values().size() == 0) return;
  const Shape x_shape = c.shape(0), w_shape = c.shape(1);
  const Window window = transposed_window_of(c, spatial_part(x_shape), spatial_part(w_shape));
  const std::vector<int64_t> taps = spread_taps(window);
  const int64_t groups = c.int_attr("group", 1), channels = w_shape[1], plane = element_count(window.output);
  const int64_t m = channels * element_count(window.kernel), n = element_count(window.input), k = w_shape[0] / groups;
  const Balls bias(c.has_input(2) ? c.bounded(2) : Bounded{Tensor(DType::f32, {})}, {channels * groups});
  const Rounding rounding = c.rounding();
  Factor left = strided_factor(c.bounded(1), m, k, {0}, 1, m), right = strided_factor(c.bounded(0), n, k, {0}, 1, n);
  const auto read_filters = left.read, read_data = right.read;
  std::vector<Ball> columns = working_space<Ball>(m, n), sums(plane);
  std::vector<double> counts(plane), sizes(plane);
  for (int64_t part = 0; part < x_shape[0] * groups; ++part) {
    left.read = [&](int64_t, int64_t first, Panel& panel) { read_filters(0, part % groups * k * m + first, panel); };
    right.read = [&](int64_t, int64_t first, Panel& panel) { read_data(0, part * k * n + first, panel); };
    bound_matmuls(left, right, 1, k, rounding,
                  [&](const RowOfSums& row) { row.copy_to(&columns[row.row * n + row.first]); });
    for (int64_t channel = 0, at = 0; channel < channels; ++channel) {
      std::ranges::fill(sums, Ball{});
      for (std::vector<double>* each : {&counts, &sizes}) std::ranges::fill(*each, 0);
      for (const int64_t tap : taps) {
        const Ball& term = columns[at++];
        if (tap < 0) continue;
        sums[tap] = sums[tap] + term;
        sizes[tap] += std::abs(term.mid);
        ++counts[tap];
      }
      for (int64_t i = 0; i < plane; ++i) {
        const double roundings = sum_roundings(counts[i] * static_cast<double>(k));
        // As in `sum_of`, a partial sum may overflow where the whole does not.
        const double own = sizes[i] < rounding.working_largest ? roundings * rounding.working_unit * sizes[i] : kOpen;
        const Ball sum = sums[i] + Ball{0, counts[i] > 1 && sizes[i] < kOpen ? own : 0};
        const Ball y = with_addend(sum, bias[part % groups * channels + channel], roundings, rounding);
        writer.set((part * channels + channel) * plane + i, rounding.round(y));
      }
    }
  }
  set_products(c, writer, k * element_count(window.kernel));
}

double conv_transpose_flops(const ShapeContext& c) {
  const Shape w = c.shape(1);
  return 2.0 * static_cast<double>(element_count(c.shape(0))) * static_cast<double>(element_count(w, 1, w.size()));
}

void col2im_shape(ShapeContext& c) {
  for (int sizes : {1, 2}) {
    c.require_type(sizes, {DType::i64});
    c.require_rank(sizes, 1);
  }
  c.require_rank(0, 3);
  const Dims image = c.sizes(1);
  Dims dims = unknown_dims(2);
  dims.insert(dims.end(), image.begin(), image.end());
  c.set_dims(0, dims);
  const Shape block = c.ints(2);
  const Dim windows = product(window_output(c, image, block));
  const int64_t cells = element_count(block);
  dims[0] = c.dim(0, 0);
  dims[1] = c.dim(0, 1) / cells;
  c.require_dims(0, {dims[0], dims[1] * cells, windows});
  c.set_dims(0, std::move(dims));
}

template <class Sum, class Element>
void fold_columns(ReferenceContext& c, const std::vector<Element>& columns) {
  std::vector<Element> y(c.output().size());
  if (y.empty()) return;
  const Window window = window_of(c, c.ints(1), c.ints(2));
  const int64_t plane = element_count(window.input);
  add_columns(reinterpret_cast<const Sum*>(columns.data()), window_taps(window), std::ssize(y) / plane,
              reinterpret_cast<Sum*>(y.data()), plane);
  c.store(0, y);
}

void col2im_reference(ReferenceContext& c) {
  if (is_float(c.dtype(0))) return fold_columns<double>(c, c.doubles(0));
  fold_columns<uint64_t>(c, c.ints(0));  // Unsigned sums wrap.
}

void col2im_error(ErrorContext& c) { is_float(c.dtype(0)) && c.is_exact_from(1) ? bound_linear(c, {0}) : is_exact(c); }

void max_unpool_shape(ShapeContext& c) {
  for (int input : {1, 2}) c.require_type(input, {DType::i64});
  c.require_rank(0, 3, kMany);
  Dims dims = c.dims(0);
  c.require_dims(1, dims);
  c.require_dims(2, {c.rank(0)});
  const Dims spatial = transposed_window_output(c, spatial_part(dims), c.ints_attr("kernel_shape"));
  std::ranges::copy(spatial, dims.begin() + 2);
  if (c.has_input(2)) {
    c.set_dims(0, unknown_dims(dims.size()));
    const Dims given = c.sizes(2);
    if (given.size() != dims.size() || given[0].conflicts_with(dims[0]) || given[1].conflicts_with(dims[1])) {
      c.fail("output_shape is {}, which does not fit '{}', of shape {}", given, c.input_name(0), c.dims(0));
    }
    std::ranges::copy(spatial_part(given), dims.begin() + 2);
  }
  c.set_dims(0, std::move(dims));
}

/// Whether pooling a tensor of this shape could have given the indices.
bool lie_in_their_windows(const std::vector<int64_t>& indices, const Shape& pooled, const Window& window,
                          const Shape& shape) {
  const int64_t size = element_count(shape);
  Shape own(pooled.size(), 0);
  for (int64_t index : indices) {
    if (index < 0 || index >= size) return false;
    const Shape at = unravel(index, shape);
    if (at[0] != own[0] || at[1] != own[1]) return false;
    for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
      const int64_t offset = at[axis + 2] - (own[axis + 2] * window.strides[axis] - window.pads_begin[axis]);
      if (offset < 0 || offset >= window.kernel[axis]) return false;
    }
    next_index(own, pooled);
  }
  return true;
}

/// The standard's text has the indices count positions in `output_shape`, as MaxPool's do. Its example has them count
/// in the shape that the window implies. That reading is taken where it is the only one that pooling could have given.
Shape shape_that_indices_count_in(const ReferenceContext& c, const std::vector<int64_t>& indices) {
  const Shape pooled = c.shape(0), output = c.output_shape();
  const Window window = transposed_window_of(c, spatial_part(pooled), c.ints_attr("kernel_shape"));
  Shape implied = pooled;
  std::ranges::copy(window.output, implied.begin() + 2);
  const bool only_implied_fits = implied != output && std::ranges::equal(implied, output, std::less_equal()) &&
                                 lie_in_their_windows(indices, pooled, window, implied) &&
                                 !lie_in_their_windows(indices, pooled, window, output);
  return only_implied_fits ? implied : output;
}

void max_unpool_reference(ReferenceContext& c) {
  Tensor& y = c.output();
  const std::vector<int64_t> indices = c.ints(1);
  const Shape shape = shape_that_indices_count_in(c, indices), strides = strides_of(y.shape());
  const int64_t size = element_count(shape);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] < 0 || indices[i] >= size)
      c.fail("the index {} is out of range for the shape {}", indices[i], shape);
    const Shape at = unravel(indices[i], shape);
    copy_elements(y, std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0}), c.input(0), i);
  }
}

}  // namespace

void add_conv_transpose_ops(OpRegistry& ops) {
  ops.add({.name = "ConvTranspose",
           .inputs = {2, 3},
           .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
           .types = kFloats,
           .shape = conv_transpose_shape,
           .reference = conv_transpose_reference,
           .error = conv_transpose_error,
           .flops = conv_transpose_flops});
  ops.add({.name = "Col2Im",
           .since = 18,
           .inputs = {3},
           .attributes = "dilations pads strides",
           .types = kNumbers | kBool,
           .shape = col2im_shape,
           .reference = col2im_reference,
           .error = col2im_error});
  ops.add({.name = "MaxUnpool",
           .since = 9,
           .inputs = {2, 3},
           .attributes = "kernel_shape pads strides",
           .types = kFloats,
           .shape = max_unpool_shape,
           .reference = max_unpool_reference,
           .error = moves_first});
}

}  // namespace twinrun
