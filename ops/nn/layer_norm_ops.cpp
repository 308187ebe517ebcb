// Normalization over the last axes. Statistics are always in float64, whatever `stash_type` asks for at least.
#include "ops/common/op.h"
#include "ops/nn/moments.h"
#include "ops/nn/normalization_error.h"

namespace twinrun {
namespace {

int first_axis(const ShapeContext& c) { return c.axis(c.int_attr("axis", -1), c.rank(0)); }

void layer_norm_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  for (int statistic : {1, 2}) c.set_dtype(statistic, c.dtype_attr("stash_type", DType::f32));
  same_shape(c);
  Dims dims = c.dims(0);
  for (int parameter : {1, 2}) c.require_broadcasts_to(parameter, dims);
  std::fill(dims.begin() + first_axis(c), dims.end(), 1);
  for (int statistic : {1, 2}) c.set_dims(statistic, dims);
}

void rms_norm_shape(ShapeContext& c) {
  c.set_dtype(0, c.type(1).dtype);
  c.require_type(1, kFloats);
  same_shape(c);
  first_axis(c);
  c.require_broadcasts_to(1, c.dims(0));
}

void normalize(ReferenceContext& c, bool subtracts_mean) {
  const Shape shape = c.shape(0);
  const int64_t rows = element_count(shape, 0, first_axis(c)),
                length = element_count(shape, first_axis(c), shape.size());
  const double epsilon = c.float_attr("epsilon", 1e-5);
  std::vector<double> y = c.doubles(0), means(rows), inverse_deviations(rows);
  const std::vector<double> scale = to_doubles(broadcast_to(c.input(1), shape));
  const std::vector<double> bias =
      c.has_input(2) ? to_doubles(broadcast_to(c.input(2), shape)) : std::vector<double>(y.size());
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const double> x = std::span(y).subspan(row * length, length);
    Moments moments;
    if (subtracts_mean) {
      moments = moments_of(x);
    } else {
      for (double value : x) moments.variance += value * value / static_cast<double>(length);
    }
    means[row] = moments.mean;
    inverse_deviations[row] = 1 / std::sqrt(moments.variance + epsilon);
    for (int64_t i = row * length; i < (row + 1) * length; ++i)
      y[i] = (y[i] - moments.mean) * inverse_deviations[row] * scale[i] + bias[i];
  }
  c.store(0, y);
  c.store(1, means);
  c.store(2, inverse_deviations);
}

void normalization_error(ErrorContext& c, bool subtracts_mean) {
  const Shape shape = c.shape(0);
  bound_normalization(c, {.length = element_count(shape, first_axis(c), shape.size()),
                          .subtracts_mean = subtracts_mean,
                          .scale = Balls(c.bounded(1), shape),
                          .bias = Balls(c.has_input(2) ? c.bounded(2) : Bounded{Tensor(DType::f32, {})}, shape)});
}

}  // namespace

void add_layer_norm_ops(OpRegistry& ops) {
  // ONNX Runtime's optimizer writes LayerNormalization into models of any opset.
  ops.add({.name = "LayerNormalization",
           .inputs = {2, 3},
           .outputs = {1, 3},
           .attributes = "axis epsilon stash_type",
           .types = kFloats,
           .shape = layer_norm_shape,
           .reference = [](ReferenceContext& c) { normalize(c, true); },
           .error = [](ErrorContext& c) { normalization_error(c, true); }});
  ops.add({.name = "RMSNormalization",
           .since = 23,
           .inputs = {2},
           .attributes = "axis epsilon stash_type",
           .types = kFloats,
           .shape = rms_norm_shape,
           .reference = [](ReferenceContext& c) { normalize(c, false); },
           .error = [](ErrorContext& c) { normalization_error(c, false); }});
}

}  // namespace twinrun
