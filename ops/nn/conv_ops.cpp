#include "ops/nn/conv.h"

#include "ops/common/matrix.h"
#include "ops/common/op.h"
#include "ops/nn/conv_error.h"
#include "runtime/core/watch.h"

namespace twinrun {

void describe_convolution(ShapeContext& c, int weights) {
  c.require_rank(weights, 3, kMany);
  const Dims& w = c.dims(weights);
  Dims dims = unknown_dims(w.size());
  dims[1] = w[0];
  c.set_dims(0, dims);
  c.require_rank(0, c.rank(weights));
  const Dims& x = c.dims(0);
  const int64_t groups = c.int_attr("group", 1);
  if (groups < 1 || x[1].conflicts_with(w[1] * groups) || (w[0].is_number() && w[0].number() % groups != 0)) {
    c.fail("filters of shape {} in {} groups do not fit '{}', of shape {}", w, groups, c.input_name(0), x);
  }
  const Shape kernel = spatial_part(c.shape(weights));
  if (c.has_attr("kernel_shape") && c.ints_attr("kernel_shape") != kernel) {
    c.fail("kernel_shape is {}, but the filters have shape {}", c.ints_attr("kernel_shape"), w);
  }
  dims[0] = x[0];
  std::ranges::copy(window_output(c, spatial_part(x), kernel), dims.begin() + 2);
  c.set_dims(0, std::move(dims));
}

std::vector<double> convolve(const ShapeContext& c, int weights, const std::vector<double>& x,
                             const std::vector<double>& w) {
  const Shape x_shape = c.shape(0), w_shape = c.shape(weights);
  std::vector<double> y(element_count(c.output_shape()));
  if (y.empty()) return y;
  const Window window = window_of(c, spatial_part(x_shape), spatial_part(w_shape));
  const std::vector<int64_t> taps = window_taps(window);
  const int64_t groups = c.int_attr("group", 1), plane = element_count(window.input);
  const MatrixSizes sizes{w_shape[0] / groups, element_count(window.output), w_shape[1] * element_count(window.kernel)};

  // One column for each output position, holding everything that its window covers.
  std::vector<double> columns = working_space<double>(sizes.k, sizes.n);
  for (int64_t part = 0; part < x_shape[0] * groups; ++part) {
    auto next = columns.begin();
    for (int64_t channel = 0; channel < w_shape[1]; ++channel) {
      const double* source = x.data() + (part * w_shape[1] + channel) * plane;
      for (int64_t tap : taps) *next++ = tap < 0 ? 0 : source[tap];
    }
    multiply_add(w.data() + part % groups * sizes.m * sizes.k, columns.data(), y.data() + part * sizes.m * sizes.n,
                 sizes);
  }
  return y;
}

double convolution_flops(const ShapeContext& c, int weights) {
  const Shape w = c.shape(weights);
  return 2.0 * static_cast<double>(element_count(c.output_shape())) *
         static_cast<double>(element_count(w, 1, w.size()));
}

void conv_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  describe_convolution(c, 1);
  c.require_dims(2, {c.dims(1)[0]});
}

std::vector<double> conv_values(const ShapeContext& c) {
  std::vector<double> y = convolve(c, 1, c.doubles(0), c.doubles(1));
  if (!c.has_input(2)) return y;
  const std::vector<double> bias = c.doubles(2);
  const int64_t plane = split_at(c.output_shape(), 1).inner;
  for (size_t i = 0; i < y.size(); ++i) y[i] += bias[i / plane % bias.size()];
  return y;
}

void add_conv_ops(OpRegistry& ops) {
  ops.add({.name = "Conv",
           .inputs = {2, 3},
           .attributes = kConvAttributes,
           .types = kFloats,
           .shape = conv_shape,
           .reference = [](ReferenceContext& c) { c.store(0, conv_values(c)); },
           .error = conv_error,
           .flops = [](const ShapeContext& c) { return convolution_flops(c, 1); }});
}

}  // namespace twinrun
