// Matmuls and convolutions of quantized operands. Sums of products of bytes are exact in float64.
#include "ops/common/error_rules.h"
#include "ops/common/matrix.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "ops/quantization/quantize.h"

namespace twinrun {
namespace {

/// Which inputs make up a quantized operand.
struct Operand {
  int data, zero_point;
  std::optional<int> scale;
};

struct Product {
  Operand left, right;
};

constexpr Product kInteger{{0, 2}, {1, 3}};
constexpr Product kQLinear{{0, 2, 1}, {3, 5, 4}};
constexpr int kOutputScale = 6, kOutputZeroPoint = 7, kConvBias = 8;

/// Gives a scale or zero point the shape in which it broadcasts against its operand; fails if it does not fit.
using Aligner = Shape (*)(const ShapeContext& c, int parameter, int data);

[[noreturn]] void misfit(const ShapeContext& c, int parameter, std::string_view expected) {
  c.fail("'{}' has shape {}; expected {}", c.input_name(parameter), c.dims(parameter), expected);
}

Shape per_tensor(const ShapeContext& c, int parameter, int /*data*/) {
  if (element_count(c.shape(parameter)) != 1) misfit(c, parameter, "one element");
  return {};
}

Shape per_filter(const ShapeContext& c, int parameter, int data) {
  if (element_count(c.shape(parameter)) == 1) return {};
  c.require_dims(parameter, {c.dims(data)[0]});
  Shape shape(c.rank(data), 1);
  shape[0] = c.shape(parameter)[0];
  return shape;
}

/// `summed` is the operand's axis, from the back, along which the parameter must not vary.
Shape per_line(const ShapeContext& c, int parameter, int data, size_t summed) {
  Shape shape = c.shape(parameter);
  if (element_count(shape) == 1) return {};
  if (shape.size() == 1) shape.insert(summed == 1 ? shape.end() : shape.begin(), 1);
  if (shape[shape.size() - summed] != 1 || !broadcasts_into(to_dims(shape), to_dims(c.shape(data)))) {
    misfit(c, parameter,
           message("one element, or one for each {} of {}", summed == 1 ? "row" : "column", c.dims(data)));
  }
  return shape;
}

Shape per_row(const ShapeContext& c, int parameter, int data) { return per_line(c, parameter, data, 1); }
Shape per_column(const ShapeContext& c, int parameter, int data) { return per_line(c, parameter, data, 2); }

std::vector<double> spread(const ShapeContext& c, int parameter, const Shape& aligned, const Shape& target) {
  return to_doubles(broadcast_to(c.input(parameter).reshaped(aligned), target));
}

void check_operand(const ShapeContext& c, const Operand& operand, TypeSet types, Aligner align) {
  c.require_type(operand.data, types);
  c.require_same_type({operand.data, operand.zero_point});
  if (c.has_input(operand.zero_point)) align(c, operand.zero_point, operand.data);
  if (!operand.scale) return;
  c.require_type(*operand.scale, kFloats);
  align(c, *operand.scale, operand.data);
}

/// The operand less its zero point.
std::vector<double> centered(const ShapeContext& c, const Operand& operand, Aligner align) {
  std::vector<double> values = c.doubles(operand.data);
  if (!c.has_input(operand.zero_point)) return values;
  const std::vector<double> zero_points =
      spread(c, operand.zero_point, align(c, operand.zero_point, operand.data), c.shape(operand.data));
  std::ranges::transform(values, zero_points, values.begin(), std::minus());
  return values;
}

void describe_matmul(ShapeContext& c, const Product& product, TypeSet types) {
  c.set_dims(0, matmul_dims(c, c.dims(0), c.dims(product.right.data)));
  check_operand(c, product.left, types, per_row);
  check_operand(c, product.right, types, per_column);
}

std::vector<double> matmul_sums(const ShapeContext& c, const Product& product) {
  return matmul(centered(c, product.left, per_row), c.shape(0), centered(c, product.right, per_column),
                c.shape(product.right.data));
}

void describe_conv(ShapeContext& c, const Product& product) {
  describe_convolution(c, product.right.data);
  check_operand(c, product.left, kBytes, per_tensor);
  check_operand(c, product.right, kBytes, per_filter);
}

std::vector<double> conv_sums(const ShapeContext& c, const Product& product) {
  return convolve(c, product.right.data, centered(c, product.left, per_tensor), centered(c, product.right, per_filter));
}

void describe_quantized_output(ShapeContext& c, TypeSet types) {
  c.set_dtype(0, c.type(kOutputZeroPoint).dtype);
  c.require_type(kOutputZeroPoint, types);
  c.require_type(kOutputScale, kFloats);
}

/// Last in a rule, which ends where a shape is not known yet.
void check_output_parameters(const ShapeContext& c) {
  for (const int parameter : {kOutputScale, kOutputZeroPoint}) per_tensor(c, parameter, 0);
}

void store_quantized(ReferenceContext& c, const std::vector<double>& values) {
  const double scale = c.scalar(kOutputScale), zero_point = c.scalar(kOutputZeroPoint);
  Tensor& y = c.output();
  for (int64_t i = 0; i < y.size(); ++i) set_quantized(y, i, values[i] / scale, zero_point);
}

/// The sums are exact, but implementations scale them in float32, which can tip a result that lies on an edge.
void bound_quantized(ErrorContext& c, const std::vector<double>& values) {
  store_quantized(c, values);
  c.bound().tipping = Tipping::edge;
  c.bound().is_unknown = !c.is_exact_from(0);
  const double scale = c.scalar(kOutputScale), zero_point = c.scalar(kOutputZeroPoint);
  const double unit =
      std::max(kQuantizerRoundings * Rounding(DType::f32).unit, 4 * Rounding(c.dtype(kOutputScale)).unit);
  Tensor ends(c.output().dtype(), {2}), radii(DType::f32, c.output_shape());
  for (int64_t i = 0; i < radii.size(); ++i) {
    const double steps = values[i] / scale, reach = unit * (std::abs(steps) + std::abs(zero_point));
    set_quantized(ends, 0, steps - reach, zero_point);
    set_quantized(ends, 1, steps + reach, zero_point);
    set_double(radii, i, float_distance(get_double(ends, 0), get_double(ends, 1)));
  }
  c.bound().radii = radii;
}

void qlinear_matmul_shape(ShapeContext& c) {
  describe_quantized_output(c, kBytes | kFloat8s);
  describe_matmul(c, kQLinear, kBytes | kFloat8s);
  check_output_parameters(c);
}

std::vector<double> qlinear_matmul_values(const ShapeContext& c) {
  const auto [a, b] = kQLinear;
  std::vector<double> y = matmul_sums(c, kQLinear);
  // The output's shape, with the axes that a vector operand removes.
  const MatMulLayout layout = matmul_layout(c.shape(a.data), c.shape(b.data));
  Shape matrices = layout.batch;
  matrices.insert(matrices.end(), {layout.sizes.m, layout.sizes.n});
  const std::vector<double> a_scales = spread(c, *a.scale, per_row(c, *a.scale, a.data), matrices);
  const std::vector<double> b_scales = spread(c, *b.scale, per_column(c, *b.scale, b.data), matrices);
  for (size_t i = 0; i < y.size(); ++i) y[i] *= a_scales[i] * b_scales[i];
  return y;
}

void qlinear_conv_shape(ShapeContext& c) {
  describe_quantized_output(c, kBytes);
  c.require_type(kConvBias, {DType::i32});
  describe_conv(c, kQLinear);
  c.require_dims(kConvBias, {c.dims(kQLinear.right.data)[0]});
  check_output_parameters(c);
}

std::vector<double> qlinear_conv_values(const ShapeContext& c) {
  const auto [x, w] = kQLinear;
  std::vector<double> y = conv_sums(c, kQLinear);
  const auto [batch, filters, plane] = split_at(c.output_shape(), 1);
  const double x_scale = c.scalar(*x.scale);
  const std::vector<double> w_scales = c.doubles(*w.scale);
  const std::vector<double> bias = c.has_input(kConvBias) ? c.doubles(kConvBias) : std::vector<double>(filters);
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t filter = i / plane % filters;
    y[i] = (y[i] + bias[filter]) * (x_scale * w_scales[filter % w_scales.size()]);
  }
  return y;
}

void matmul_integer_shape(ShapeContext& c) {
  c.set_dtype(0, DType::i32);
  describe_matmul(c, kInteger, kBytes);
}

void conv_integer_shape(ShapeContext& c) {
  c.set_dtype(0, DType::i32);
  describe_conv(c, kInteger);
}

}  // namespace

void add_integer_matmul_ops(OpRegistry& ops) {
  ops.add({.name = "MatMulInteger",
           .since = 10,
           .inputs = {2, 4},
           .types = kBytes,
           .shape = matmul_integer_shape,
           .reference = [](ReferenceContext& c) { c.store(0, matmul_sums(c, kInteger)); },
           .flops = matmul_flops});
  ops.add({.name = "QLinearMatMul",
           .since = 10,
           .inputs = {8},
           .types = kBytes | kFloat8s,
           .shape = qlinear_matmul_shape,
           .reference = [](ReferenceContext& c) { store_quantized(c, qlinear_matmul_values(c)); },
           .error = [](ErrorContext& c) { bound_quantized(c, qlinear_matmul_values(c)); },
           .flops = matmul_flops});
  ops.add({.name = "ConvInteger",
           .since = 10,
           .inputs = {2, 4},
           .attributes = kConvAttributes,
           .types = kBytes,
           .shape = conv_integer_shape,
           .reference = [](ReferenceContext& c) { c.store(0, conv_sums(c, kInteger)); },
           .flops = [](const ShapeContext& c) { return convolution_flops(c, kInteger.right.data); }});
  ops.add({.name = "QLinearConv",
           .since = 10,
           .inputs = {8, 9},
           .attributes = kConvAttributes,
           .types = kBytes,
           .shape = qlinear_conv_shape,
           .reference = [](ReferenceContext& c) { store_quantized(c, qlinear_conv_values(c)); },
           .error = [](ErrorContext& c) { bound_quantized(c, qlinear_conv_values(c)); },
           .flops = [](const ShapeContext& c) { return convolution_flops(c, kQLinear.right.data); }});
}

}  // namespace twinrun
