// Conversion between real numbers and their quantized form.
#include "ops/common/error_rules.h"
#include "ops/quantization/quantize.h"

namespace twinrun {
namespace {

constexpr TypeSet kQuantized = kBytes | kFloat8s | kTinyIntegers | TypeSet{DType::i16, DType::u16, DType::f4e2m1};
constexpr TypeSet kReal = kFloats | TypeSet{DType::i32};
constexpr TypeSet kScales = kReal | TypeSet{DType::f8e8m0};

/// In these attributes, 0 stands for the default.
DType chosen_type(const NodeView& c, std::string_view attribute, DType fallback) {
  return c.int_attr(attribute, 0) == 0 ? fallback : c.dtype_attr(attribute);
}

int quantized_axis(const ShapeContext& c) { return c.axis(c.int_attr("axis", 1), c.rank(0)); }

/// Checks the scale and the zero point, which are inputs 1 and 2, against the data.
void check_granularity(const ShapeContext& c) {
  c.require_type(1, kScales);
  const int64_t block = c.int_attr("block_size", 0);
  if (block < 0) c.fail("block_size is {}; it cannot be negative", block);
  const Dims scale = to_dims(c.shape(1));
  if (is_per_tensor(scale)) {
    if (c.has_input(2) && product(c.dims(2)).conflicts_with(1)) c.require_dims(2, scale);
    return;
  }
  c.require_dims(2, scale);
  const int axis = quantized_axis(c);
  if (block == 0) return c.require_dims(1, {c.dims(0)[axis]});
  Dims blocks = c.dims(0);
  blocks[axis] = ceil_div(c.number(blocks[axis]), block);
  c.require_dims(1, blocks);
}

/// Calls `visit(position, scale, zero_point)` for each element of the data.
template <class Visit>
void for_each_element(const ShapeContext& c, const Visit& visit) {
  const int64_t count = c.input(0).size(), block = c.int_attr("block_size", 0);
  if (count == 0) return;
  const std::vector<double> scales = c.doubles(1);
  const std::vector<double> zero_points = c.has_input(2) ? c.doubles(2) : std::vector<double>(scales.size());
  const bool per_tensor = is_per_tensor(c.dims(1)), blocked = block > 0 && !per_tensor;
  const auto [outer, length, inner] = per_tensor ? AxisSplit{1, 1, count} : split_at(c.shape(0), quantized_axis(c));
  for (int64_t row = 0; row < outer * length; ++row) {
    const int64_t step = row % length;
    const int64_t first = blocked ? (row / length * ceil_div(length, block) + step / block) * inner : step;
    for (int64_t i = 0; i < inner; ++i) {
      const int64_t parameter = blocked ? first + i : first;
      visit(row * inner + i, scales[parameter], zero_points[parameter]);
    }
  }
}

double rounded_to(DType dtype, double value) {
  if (dtype == DType::f64) return value;
  if (dtype == DType::f32) return static_cast<float>(value);
  return decode_minifloat(dtype, encode_minifloat(dtype, value));
}

/// The type in which QuantizeLinear divides. It decides which quotients are ties, so it is not widened to float64.
DType division_type(const ShapeContext& c) {
  const DType scale = c.dtype(1);
  const DType dtype = chosen_type(c, "precision", kFloats.contains(scale) ? scale : DType::f64);
  if (!kFloats.contains(dtype)) c.fail("the precision is {}; expected {}", dtype, kFloats);
  return dtype;
}

void quantize_shape(ShapeContext& c) {
  const DType dtype = chosen_type(c, "output_dtype", c.has_input(2) ? c.type(2).dtype : DType::u8);
  c.set_dtype(0, dtype);
  if (dtype != DType::undefined) {
    if (!kQuantized.contains(dtype)) c.fail("cannot quantize to {}; expected {}", dtype, kQuantized);
    c.require_type(2, {dtype});
  }
  same_shape(c);
  division_type(c);
  check_granularity(c);
}

void quantize_reference(ReferenceContext& c) {
  const std::vector<double> x = c.doubles(0);
  const DType precision = division_type(c);
  const bool saturate = c.flag_attr("saturate", true);
  Tensor& y = c.output();
  for_each_element(c, [&](int64_t i, double scale, double zero_point) {
    const double steps = rounded_to(precision, rounded_to(precision, x[i]) / rounded_to(precision, scale));
    set_quantized(y, i, steps, zero_point, saturate);
  });
}

void dequantize_shape(ShapeContext& c) {
  const DType dtype = chosen_type(c, "output_dtype", c.type(1).dtype);
  c.set_dtype(0, dtype);
  if (dtype != DType::undefined && !kFloats.contains(dtype)) {
    c.fail("cannot dequantize to {}; output_dtype must be one of the {}", dtype, kFloats);
  }
  c.require_same_type({0, 2});
  same_shape(c);
  check_granularity(c);
}

void dequantize_reference(ReferenceContext& c) {
  const Tensor& x = c.input(0);
  Tensor& y = c.output();
  for_each_element(c, [&](int64_t i, double scale, double zero_point) {
    set_double(y, i, (get_double(x, i) - zero_point) * scale);
  });
}

void dequantize_error(ErrorContext& c) {
  if (!c.is_exact_from(1)) return c.give_up();
  const Balls x(c.bounded(0));
  const Rounding rounding = c.rounding();
  // An int32 is rounded as it is converted.
  const bool is_wide = c.dtype(0) == DType::i32;
  // A plug-in may multiply by the weights as unsigned numbers, and take the zero point off the sum.
  const Method* method = c.setting().method;
  const bool may_cancel = method != nullptr && method->takes_liberties && !is_wide && c.has_output(0) &&
                          std::ranges::any_of(c.node().output()->consumers, [&](const Node* reader) {
                            return reader->is("MatMul") && reader->input(1) == c.node().output();
                          });
  const double cancelled = may_cancel ? std::ldexp(2 * rounding.working_unit, bit_width(c.dtype(0))) : 0;
  BallWriter writer(c.output_type(0).dtype, c.shape(0));
  for_each_element(c, [&](int64_t i, double scale, double zero_point) {
    const Ball y = (x[i] + Ball{-zero_point, cancelled}) * Ball{scale};
    writer.set(i, is_wide ? rounding.round(y, 2) : rounding.round_unless_exact(y));
  });
  c.set(0, writer);
}

void dynamic_quantize_shape(ShapeContext& c) {
  c.set_dtype(0, DType::u8);
  c.set_type(1, Type::tensor(DType::f32, Dims{}));
  c.set_type(2, Type::tensor(DType::u8, Dims{}));
  same_shape(c);
}

/// Each step is in float32, as in the standard's definition.
void dynamic_quantize_reference(ReferenceContext& c) {
  const std::span<const float> x = c.input(0).values<float>();
  double lowest = 0, highest = 0;
  for (float value : x) {
    lowest = min_or_nan(lowest, value);
    highest = max_or_nan(highest, value);
  }
  const auto range = static_cast<float>(highest - lowest);
  const float scale = range == 0 ? 1 : range / 255;
  Tensor zero_point(DType::u8, {});
  set_quantized(zero_point, 0, -static_cast<float>(lowest) / scale, 0);
  const double offset = get_double(zero_point, 0);
  Tensor& y = c.output();
  for (int64_t i = 0; i < y.size(); ++i) set_quantized(y, i, x[i] / scale, offset);
  c.set_output(1, Tensor::of<float>({}, {scale}));
  c.set_output(2, zero_point);
}

/// An inexact input moves the scale, and with it every result.
void dynamic_quantize_error(ErrorContext& c) {
  is_exact(c);
  c.bound().tipping = Tipping::edge;
}

}  // namespace

void add_quantize_ops(OpRegistry& ops) {
  ops.add({.name = "QuantizeLinear",
           .since = 10,
           .inputs = {2, 3},
           .attributes = "axis block_size output_dtype precision saturate",
           .types = kReal,
           .shape = quantize_shape,
           .reference = quantize_reference,
           .error = [](ErrorContext& c) { is_stepwise(c, kQuantizerRoundings); }});
  ops.add({.name = "DequantizeLinear",
           .since = 10,
           .inputs = {2, 3},
           .attributes = "axis block_size output_dtype",
           .types = kQuantized | TypeSet{DType::i32},
           .shape = dequantize_shape,
           .reference = dequantize_reference,
           .error = dequantize_error});
  ops.add({.name = "DynamicQuantizeLinear",
           .since = 11,
           .outputs = {1, 3},
           .types = {DType::f32},
           .shape = dynamic_quantize_shape,
           .reference = dynamic_quantize_reference,
           .error = dynamic_quantize_error});
}

}  // namespace twinrun
