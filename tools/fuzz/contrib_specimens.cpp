// Operators that ONNX has dropped, ONNX Runtime's forerunners of standard ones, and its mixtures of experts.
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/fuzz/specimens.h"

namespace twinrun::fuzzing {
namespace {

/// ONNX Runtime has the dropped operators up to opset 9.
constexpr int kOldOpset = 8;

Tensor image(Dice& d) { return reals(d, {d.between(1, 2), d.between(1, 3), d.between(4, 6), d.between(4, 6)}); }

void old_elementwise(Dice& d, Specimen& s) {
  s.opset = kOldOpset;
  s.inputs = {reals(d, d.numbers(d.between(0, 3), 1, 5))};
  for (const char* name : s.op == "Scale" ? std::vector{"scale"} : std::vector{"alpha", "beta"}) {
    if (s.op == "ScaledTanh" || s.op == "ParametricSoftplus" || d.chance(0.7)) s.set(name, d.uniform(-2, 2));
  }
}

void image_scaler(Dice& d, Specimen& s) {
  s.opset = kOldOpset;
  const Tensor x = image(d);
  s.inputs = {x};
  s.set("bias", to_doubles(reals(d, {x.shape()[1]})));
  s.set_at_times(d, "scale", d.uniform(-2, 2));
}

void crop(Dice& d, Specimen& s) {
  s.opset = kOldOpset;
  s.inputs = {image(d)};
  s.set("border", d.numbers(4, 0, 2));
  s.set_at_times(d, "scale", d.numbers(2, 1, 2));
}

void mean_variance(Dice& d, Specimen& s) {
  s.opset = kOldOpset;
  s.inputs = {image(d)};
  s.draw_flag(d, "across_channels");
  s.set_at_times(d, "normalize_variance", d.flag());
}

void dynamic_slice(Dice& d, Specimen& s) {
  s.opset = kOldOpset;
  const DType index = d.pick({DType::i32, DType::i64});
  s.inputs = {image(d), d.uniform_tensor(index, {2}, -4, 1), d.uniform_tensor(index, {2}, -1, 9),
              at_times(d, tensor_from_ints(index, {2}, {3, d.between(0, 2)}))};
}

void expand_dims(Dice& d, Specimen& s) {
  // ONNX Runtime 1.26 crashes on a stored axis.
  s.may_have_initializers = false;
  s.inputs = {image(d), d.uniform_tensor(DType::i32, {}, -5, 4)};
}

void gather_nd(Dice& d, Specimen& s) {
  s.inputs = {reals(d, {3, 3, 3}), d.uniform_tensor(d.pick({DType::i32, DType::i64}), d.numbers(2, 1, 3), -3, 2)};
}

void grid_sample(Dice& d, Specimen& s) {
  const Tensor x = image(d);
  s.inputs = {x, d.uniform_tensor(DType::f32, {x.shape()[0], 2, 3, 2}, -1.2, 1.2)};
  const bool is_cubic = d.chance(0.3);
  if (is_cubic || d.chance(0.5)) s.set("mode", is_cubic ? "bicubic" : d.pick({"bilinear", "nearest"}));
  // Older releases move a cubic sample's centre to the border, and not only its neighbours.
  if (!is_cubic) s.set_at_times(d, "padding_mode", d.pick({"zeros", "border", "reflection"}));
  s.draw_flag(d, "align_corners");
}

void integer_matmul(Dice& d, Specimen& s) {
  const int64_t k = d.between(1, 5);
  s.inputs = {d.uniform_tensor(DType::i16, {2, d.between(1, 3), k}, -9000, 9000),
              d.uniform_tensor(DType::i16, {k, d.between(1, 3)}, -9000, 9000)};
  s.outputs = {DType::i32};
}

void pad(Dice& d, Specimen& s) {
  s.inputs = {reals(d, {3, 4}), d.uniform_tensor(DType::i64, d.pick<Shape>({{4}, {1, 4}}), 0, 2),
              at_times(d, reals(d, {1}))};
  s.set_at_times(d, "mode", d.pick({"constant", "reflect", "edge"}));
}

void range(Dice& d, Specimen& s) {
  const DType dtype = s.outputs[0] = d.pick({DType::i32, DType::i64, DType::f32});
  s.inputs = {d.uniform_tensor(dtype, {}, -3, 3), d.uniform_tensor(dtype, {}, 4, 9),
              at_times(d, d.uniform_tensor(dtype, {}, 1, 3))};
}

void trilu(Dice& d, Specimen& s) {
  s.inputs = {image(d), at_times(d, d.uniform_tensor(DType::i64, {}, -3, 3))};
  s.set_at_times(d, "upper", d.flag());
}

void unique(Dice& d, Specimen& s) {
  s.inputs = {converted(d.uniform_tensor(DType::i32, {d.between(1, 9)}, -2, 2), DType::f32)};
  s.outputs = {DType::f32, DType::i64, DType::i64};
}

void max_pool(Dice& d, Specimen& s) {
  s.outputs = {byte_type(d)};
  const int64_t axes = d.between(1, 3);
  s.inputs = {bytes(d, s.outputs[0], d.numbers(axes + 2, 3, 5))};
  s.set("kernel_shape", d.numbers(axes, 2, 3));
  s.set_at_times(d, "strides", d.numbers(axes, 1, 2));
  if (!s.set_at_times(d, "pads", d.numbers(2 * axes, 0, 1))) s.draw_flag(d, "ceil_mode");
}

void bnb4_matmul(Dice& d, Specimen& s) {
  const int64_t k = d.between(1, 40), n = d.between(1, 5), block = d.pick({16, 32, 64});
  s.inputs = {reals(d, {d.between(1, 2), d.between(1, 3), k}), bytes(d, DType::u8, {ceil_div(n * k, 2)}),
              scales(d, 1, {ceil_div(n * k, block)})};
  s.attributes = {{"K", k}, {"N", n}, {"block_size", block}, {"quant_type", d.flag()}};
}

void mixture(Dice& d, Specimen& s) {
  const int64_t experts = d.between(1, 5), tokens = d.between(1, 6), size = 32, inner = d.pick({16, 32});
  const std::string activation = d.pick({"relu", "gelu", "silu", "identity", "swiglu", "swiglu"});
  s.attributes = {{"k", d.between(1, experts)}, {"activation_type", activation}};
  s.draw_flag(d, "normalize_routing_weights");
  if (activation == "swiglu") {
    s.set("swiglu_fusion", 1);
    s.set_at_times(d, "swiglu_limit", 0.7);
    s.set_at_times(d, "activation_alpha", 1.702);
    s.set_at_times(d, "activation_beta", 1.0);
  }
  s.inputs = {reals(d, d.pick<Shape>({{tokens, size}, {1, tokens, size}})), reals(d, {tokens, experts})};
  const bool is_quantized = s.op.ends_with("QMoE"), has_blocks = is_quantized && s.set_at_times(d, "block_size", 16);
  for (const auto& [rows, columns] : {std::pair{activation == "swiglu" ? 2 * inner : inner, size}, {size, inner}}) {
    s.inputs.emplace_back(is_quantized ? bytes(d, DType::u8, {experts, rows, columns / 2})
                                       : d.uniform_tensor(DType::f32, {experts, rows, columns}, -0.4, 0.4));
    if (is_quantized)
      s.inputs.emplace_back(scales(d, 0.05, has_blocks ? Shape{experts, rows, columns / 16} : Shape{experts, rows}));
    s.inputs.push_back(at_times(d, reals(d, {experts, rows})));
  }
}

}  // namespace

std::vector<SpecimenKind> contrib_specimens() {
  return {{"Affine", old_elementwise},
          {"ParametricSoftplus", old_elementwise},
          {"Scale", old_elementwise},
          {"ScaledTanh", old_elementwise},
          {"ImageScaler", image_scaler},
          {"Crop", crop},
          {"MeanVarianceNormalization", mean_variance},
          {"DynamicSlice", dynamic_slice},
          {"com.microsoft::ExpandDims", expand_dims},
          {"com.microsoft::GatherND", gather_nd},
          {"com.microsoft::GridSample", grid_sample},
          {"com.microsoft::MatMulInteger16", integer_matmul},
          {"com.microsoft::Pad", pad},
          {"com.microsoft::Range", range},
          {"com.microsoft::Trilu", trilu},
          {"com.microsoft::Unique", unique},
          {"com.microsoft::NhwcMaxPool", max_pool},
          {"com.microsoft::MatMulBnb4", bnb4_matmul},
          {"com.microsoft::MoE", mixture},
          {"com.microsoft::QMoE", mixture}};
}

}  // namespace twinrun::fuzzing
