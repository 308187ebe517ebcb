// The operators that ONNX Runtime's quantizers write.
#include "runtime/core/elements.h"
#include "tools/fuzz/specimens.h"

namespace twinrun::fuzzing {
namespace {

/// Adds a scale and a zero point to the inputs.
void add_parameters(Dice& d, Specimen& s, double scale, bool needs_zero_point = true) {
  s.inputs.insert(s.inputs.end(),
                  {scales(d, scale), given_if(needs_zero_point || d.chance(0.7), bytes(d, s.outputs[0]))});
}

/// Adds bytes of the output's type to the inputs, with their scale and zero point.
void add_operand(Dice& d, Specimen& s, const Shape& shape, bool needs_zero_point = true) {
  s.inputs.emplace_back(bytes(d, s.outputs[0], shape));
  add_parameters(d, s, 0.02, needs_zero_point);
}

Shape broadcastable(Dice& d, Shape shape) {
  for (int64_t& size : shape) size = d.chance(0.2) ? 1 : size;
  return shape;
}

void conversion(Dice& d, Specimen& s) {
  const DType dtype = byte_type(d);
  const Shape shape = d.numbers(d.between(2, 4), 1, 5);
  const int64_t rank = std::ssize(shape), axis = d.axis(rank);
  const Shape parameters = s.set_at_times(d, "axis", axis) ? Shape{shape[(axis + rank) % rank]} : Shape{};
  const bool quantizes = s.op.ends_with("::QuantizeLinear");
  s.inputs = {quantizes ? reals(d, shape) : bytes(d, dtype, shape), scales(d, 0.02, parameters),
              given_if((quantizes && dtype == DType::i8) || d.chance(0.7), bytes(d, dtype, parameters))};
  if (quantizes) s.outputs = {dtype};
}

void qlinear_binary(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  const Shape shape = d.numbers(d.between(1, 3), 1, 5);
  for (int i = 0; i < 2; ++i) add_operand(d, s, broadcastable(d, shape), /*needs_zero_point=*/false);
  add_parameters(d, s, 0.05, /*needs_zero_point=*/false);
}

void qlinear_activation(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  add_operand(d, s, d.numbers(d.between(1, 3), 1, 5), /*needs_zero_point=*/false);
  add_parameters(d, s, 0.02, /*needs_zero_point=*/false);
  if (s.op.ends_with("LeakyRelu")) s.set_at_times(d, "alpha", 0.3);
}

void qlinear_softmax(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  const int64_t rank = d.between(2, 4);
  add_operand(d, s, d.numbers(rank, 2, 4));
  // The parameters that the quantizer always gives a softmax.
  s.inputs.insert(s.inputs.end(), {tensor_from(DType::f32, {}, {1.0 / 256}),
                                   tensor_from_ints(s.outputs[0], {}, {s.outputs[0] == DType::u8 ? 0 : -128})});
  s.set("opset", d.pick({11, 13}));
  s.set_at_times(d, "axis", d.axis(rank));
}

Shape draw_image(Dice& d, Specimen& s, int64_t channels, int64_t axes) {
  Shape shape = d.numbers(axes, 3, 6);
  shape.insert(s.draw_flag(d, "channels_last") ? shape.end() : shape.begin(), channels);
  shape.insert(shape.begin(), d.between(1, 2));
  return shape;
}

void average_pool(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  const int64_t axes = d.between(1, 3), channels = d.between(1, 4);
  add_operand(d, s, draw_image(d, s, channels, axes));
  add_parameters(d, s, 0.03);
  if (s.op.ends_with("GlobalAveragePool")) return;
  s.set("kernel_shape", d.numbers(axes, 2, 3));
  s.set_at_times(d, "strides", d.numbers(axes, 1, 2));
  if (!s.set_at_times(d, "pads", d.numbers(2 * axes, 0, 1)))
    s.set_at_times(d, "auto_pad", d.pick({"VALID", "SAME_UPPER", "SAME_LOWER"}));
  // With both, ONNX Runtime counts what overhangs the padding, though its own AveragePool does not.
  if (!s.draw_flag(d, "count_include_pad")) s.draw_flag(d, "ceil_mode");
}

void where(Dice& d, Specimen& s) {
  // ONNX Runtime crashes on some mixtures.
  s.may_mix_initializers = false;
  s.outputs = {byte_type(d)};
  const Shape shape = d.numbers(d.between(1, 3), 1, 5);
  s.inputs = {d.uniform_tensor(DType::boolean, broadcastable(d, shape), 0, 1)};
  for (int i = 0; i < 2; ++i) add_operand(d, s, broadcastable(d, shape));
  add_parameters(d, s, 0.03);
}

void qlinear_concat(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  Shape shape = d.numbers(d.between(1, 3), 1, 4);
  const int64_t rank = std::ssize(shape), axis = d.axis(rank);
  s.set("axis", axis);
  add_parameters(d, s, 0.03);
  for (int64_t left = d.between(1, 3); left > 0; --left) {
    shape[(axis + rank) % rank] = d.between(1, 4);
    add_operand(d, s, shape);
  }
}

/// ONNX Runtime has no products of signed data and unsigned weights.
DType weight_type(Dice& d, DType data) { return data == DType::i8 ? data : byte_type(d); }

void qlinear_conv(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  const int64_t axes = d.between(1, 2), groups = d.between(1, 2), channels = d.between(1, 3);
  const int64_t filters = groups * d.between(1, 3);
  const DType stored = weight_type(d, s.outputs[0]);
  Shape w = d.numbers(axes, 1, 3);
  w.insert(w.begin(), {filters, channels});
  add_operand(d, s, draw_image(d, s, groups * channels, axes));
  s.inputs.insert(s.inputs.end(), {weight_bytes(d, stored, w), scales(d, 0.01, d.pick<Shape>({{}, {filters}})),
                                   weight_bytes(d, stored)});
  add_parameters(d, s, 0.1);
  s.inputs.push_back(at_times(d, d.uniform_tensor(DType::i32, {filters}, -5000, 5000)));
  s.set("group", groups);
  s.set_at_times(d, "strides", d.numbers(axes, 1, 2));
  s.set_at_times(d, "pads", d.numbers(2 * axes, 0, 1));
}

void qlinear_gemm(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  const int64_t m = d.between(1, 5), k = d.between(1, 9), n = d.between(1, 5);
  const DType stored = weight_type(d, s.outputs[0]);
  const Shape per_column = d.pick<Shape>({{}, {n}});
  add_operand(d, s, s.draw_flag(d, "transA") ? Shape{k, m} : Shape{m, k});
  s.inputs.insert(s.inputs.end(),
                  {weight_bytes(d, stored, s.draw_flag(d, "transB") ? Shape{n, k} : Shape{k, n}),
                   scales(d, 0.01, per_column), weight_bytes(d, stored, per_column),
                   at_times(d, d.uniform_tensor(DType::i32, d.pick<Shape>({{}, {n}, {m, 1}, {m, n}}), -5000, 5000))});
  s.set_at_times(d, "alpha", 0.7);
  if (d.chance(0.5)) return add_parameters(d, s, 0.1);
  s.outputs = {DType::f32};
}

/// Reals that dynamic quantization turns into bytes exactly, so that no rounding of theirs can tip.
Tensor reals_on_a_grid(Dice& d, const Shape& shape) {
  const auto lowest = static_cast<double>(d.between(-255, 0));
  Tensor x(DType::f32, shape);
  for (int64_t i = 0; i < x.size(); ++i)
    set_double(x, i, (lowest + static_cast<double>(i < 2 ? 255 * i : d.between(0, 255))) / 128);
  return x;
}

void qlinear_matmul(Dice& d, Specimen& s) {
  Shape shape = d.numbers(d.between(1, 2), 1, 4);
  shape.push_back(d.between(2, 9));
  const int64_t n = d.between(1, 5);
  const bool is_dynamic = s.op.ends_with("DynamicQuantizeMatMul");
  const DType data = is_dynamic ? DType::u8 : byte_type(d), stored = weight_type(d, data);
  const Shape per_column = d.pick<Shape>({{}, {1}, {n}});
  s.inputs = {is_dynamic ? reals_on_a_grid(d, shape) : bytes(d, data, shape),
              weight_bytes(d, stored, {shape.back(), n})};
  if (!is_dynamic) s.inputs.emplace_back(scales(d, 0.01));
  s.inputs.emplace_back(scales(d, 0.01, per_column));
  if (!is_dynamic) s.inputs.push_back(at_times(d, bytes(d, data)));
  s.inputs.insert(s.inputs.end(), {at_times(d, weight_bytes(d, stored, per_column)), at_times(d, reals(d, {n}))});
}

void lstm(Dice& d, Specimen& s) {
  const int64_t length = d.between(1, 3), batch = d.between(1, 3), features = d.between(1, 4), hidden = d.between(1, 4);
  const std::string direction = d.pick({"forward", "reverse", "bidirectional"});
  const int64_t sides = direction == "bidirectional" ? 2 : 1;
  const DType stored = byte_type(d);
  const Shape state{sides, batch, hidden}, parameters = d.pick<Shape>({{sides}, {sides, 4 * hidden}});
  // ONNX Runtime wants one zero point for all gates, and 0 for signed weights.
  const double middle = stored == DType::u8 ? 128 : 0;
  const Tensor zero_point = d.uniform_tensor(stored, parameters, middle, middle);
  s.inputs = {reals(d, {length, batch, features}),
              weight_bytes(d, stored, {sides, features, 4 * hidden}),
              weight_bytes(d, stored, {sides, hidden, 4 * hidden}),
              at_times(d, reals(d, {sides, 8 * hidden})),
              at_times(d, d.uniform_tensor(DType::i32, {batch}, 1, static_cast<double>(length))),
              at_times(d, reals(d, state)),
              at_times(d, reals(d, state)),
              at_times(d, reals(d, {sides, 3 * hidden})),
              scales(d, 0.01, parameters),
              zero_point,
              scales(d, 0.01, parameters),
              zero_point};
  s.attributes = {{"hidden_size", hidden}, {"direction", direction}};
  s.outputs.assign(3, DType::f32);
  // ONNX Runtime also rounds the input and each hidden state to bytes.
  s.tolerance = 1e-2;
}

}  // namespace

std::vector<SpecimenKind> quantized_specimens() {
  return {{"com.microsoft::QuantizeLinear", conversion},
          {"com.microsoft::DequantizeLinear", conversion},
          {"com.microsoft::QLinearAdd", qlinear_binary},
          {"com.microsoft::QLinearAdd", qlinear_binary},
          {"com.microsoft::QLinearMul", qlinear_binary},
          {"com.microsoft::QLinearMul", qlinear_binary},
          {"com.microsoft::QLinearSigmoid", qlinear_activation},
          {"com.microsoft::QLinearLeakyRelu", qlinear_activation},
          {"com.microsoft::QLinearSoftmax", qlinear_softmax},
          {"com.microsoft::QLinearAveragePool", average_pool},
          {"com.microsoft::QLinearGlobalAveragePool", average_pool},
          {"com.microsoft::QLinearWhere", where},
          {"com.microsoft::QLinearConcat", qlinear_concat},
          {"com.microsoft::QLinearConv", qlinear_conv},
          {"com.microsoft::QGemm", qlinear_gemm},
          {"com.microsoft::MatMulIntegerToFloat", qlinear_matmul},
          {"com.microsoft::DynamicQuantizeMatMul", qlinear_matmul},
          {"com.microsoft::DynamicQuantizeLSTM", lstm}};
}

}  // namespace twinrun::fuzzing
