// The fused layers that ONNX Runtime's optimizer writes, and the operators that prepare features.
#include <cmath>

#include "runtime/core/elements.h"
#include "tools/fuzz/specimens.h"

namespace twinrun::fuzzing {
namespace {

Shape small_shape(Dice& d, int64_t least_rank, int64_t most_rank) {
  return d.numbers(d.between(least_rank, most_rank), 1, 5);
}

void gelu(Dice& d, Specimen& s) {
  const Shape shape = small_shape(d, 1, 4);
  s.inputs = {d.uniform_tensor(DType::f32, shape, -4, 4)};
  if (s.op.ends_with("BiasGelu") || (s.op.ends_with("FastGelu") && d.chance(0.5)))
    s.inputs.emplace_back(reals(d, {shape.back()}));
  if (s.op.ends_with("QuickGelu")) s.set_at_times(d, "alpha", d.uniform(-2, 2));
}

void fused_conv(Dice& d, Specimen& s) {
  const int64_t batch = d.between(1, 2), groups = d.between(1, 2), channels = d.between(1, 3), axes = d.between(1, 2);
  const int64_t filters = groups * d.between(1, 3);
  Shape x{batch, groups * channels}, w{filters, channels}, y{batch, filters};
  const Shape pads = d.numbers(2 * axes, 0, 1), strides = d.numbers(axes, 1, 2), dilations = d.numbers(axes, 1, 2);
  for (int64_t axis = 0; axis < axes; ++axis) {
    x.push_back(d.between(5, 7));
    w.push_back(d.between(1, 3));
    y.push_back((x.back() + pads[axis] + pads[axis + axes] - (w.back() - 1) * dilations[axis] - 1) / strides[axis] + 1);
  }
  s.inputs = {reals(d, x), reals(d, w), at_times(d, reals(d, {filters})), at_times(d, reals(d, y))};
  s.attributes = {{"group", groups}, {"pads", pads}, {"strides", strides}, {"dilations", dilations}};
  const std::string activation = d.pick({"", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"});
  if (!activation.empty()) s.set("activation", activation);
  if (activation == "LeakyRelu") s.set("activation_params", std::vector{0.3});
  if (activation == "Clip" || activation == "HardSigmoid") s.set("activation_params", std::vector{0.3, 0.6});
}

Shape matrix(int64_t rows, int64_t columns, bool is_transposed) {
  return is_transposed ? Shape{columns, rows} : Shape{rows, columns};
}

void fused_gemm(Dice& d, Specimen& s) {
  const int64_t m = d.between(1, 5), k = d.between(1, 5), n = d.between(1, 5);
  s.inputs = {reals(d, matrix(m, k, s.draw_flag(d, "transA"))), reals(d, matrix(k, n, s.draw_flag(d, "transB"))),
              at_times(d, reals(d, d.pick<Shape>({{}, {n}, {m, 1}, {m, n}})))};
  s.set_at_times(d, "alpha", 0.7);
  s.set_at_times(d, "beta", -1.5);
  const std::string activation = d.pick({"Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Elu", "LeakyRelu",
                                         "ThresholdedRelu", "HardSigmoid", "Selu", "ScaledTanh", "ParametricSoftplus"});
  s.set("activation", activation);
  s.set("activation_alpha", 0.3);
  if (activation == "HardSigmoid" || activation == "ScaledTanh" || activation == "ParametricSoftplus")
    s.set("activation_beta", 0.6);
  if (activation == "Selu") s.set("activation_gamma", 1.2);
  if (activation == "Relu" || activation == "Tanh" || activation.starts_with("Si") || activation.starts_with("Soft"))
    s.attributes.erase("activation_alpha");
}

void fused_matmul(Dice& d, Specimen& s) {
  const int64_t m = d.between(1, 5), k = d.between(1, 5), n = d.between(1, 5);
  const Shape batch = small_shape(d, 0, 2);
  const auto operand = [&](const std::string& name, int64_t rows, int64_t columns) {
    Shape shape = matrix(rows, columns, s.draw_flag(d, "trans" + name));
    const bool has_batch_inside =
        s.op.ends_with("FusedMatMul") && !batch.empty() && s.draw_flag(d, "transBatch" + name);
    if (has_batch_inside || d.chance(0.8))
      shape.insert(shape.begin() + (has_batch_inside ? 1 : 0), batch.begin(), batch.end());
    return reals(d, shape);
  };
  s.inputs = {operand("A", m, k), operand("B", k, n)};
  // ONNX Runtime's product of a transposed matrix and a vector is wrong.
  if (d.chance(0.15)) s.inputs[s.attributes.contains("transA") ? 0 : d.flag()] = reals(d, {k});
  s.set_at_times(d, "alpha", 0.7);
}

/// A row of few elements may have nearly no variance, which would magnify rounding errors.
int64_t row_length(Dice& d) { return d.between(8, 20); }

void simplified_norm(Dice& d, Specimen& s) {
  Shape shape = small_shape(d, 0, 3);
  shape.push_back(row_length(d));
  const int64_t rank = std::ssize(shape), axis = d.axis(rank);
  const int64_t first = s.set_at_times(d, "axis", axis) ? (axis + rank) % rank : rank - 1;
  s.inputs = {reals(d, shape), reals(d, Shape(shape.begin() + first, shape.end()))};
  s.set_at_times(d, "epsilon", 0.1);
  s.outputs.assign(d.between(1, 2), DType::f32);
}

void skip_norm(Dice& d, Specimen& s) {
  Shape shape = small_shape(d, 1, 2);
  shape.push_back(row_length(d));
  Shape skip = shape;
  if (shape.size() == 3 && d.chance(0.4)) skip = d.pick<Shape>({{1, shape[1], shape[2]}, {shape[1], shape[2]}});
  const Shape row{shape.back()};
  s.inputs = {reals(d, shape), reals(d, skip), reals(d, row), at_times(d, reals(d, row))};
  if (s.op.ends_with("SkipLayerNormalization")) s.inputs.push_back(at_times(d, reals(d, row)));
  s.set_at_times(d, "epsilon", 0.1);
  const DType statistics = d.pick({DType::undefined, DType::undefined, DType::f32});
  if (d.chance(0.6)) s.outputs = {DType::f32, statistics, statistics, DType::f32};
}

void embed_norm(Dice& d, Specimen& s) {
  constexpr int64_t kRows = 6;
  const Shape tokens = d.numbers(2, 1, 5), row{row_length(d)}, table{kRows, row[0]};
  const bool is_quantized = s.op.ends_with("QEmbedLayerNormalization"), has_segments = d.chance(0.5);
  const DType stored = byte_type(d);
  const auto ids = [&](const Shape& shape) { return d.uniform_tensor(DType::i32, shape, 0, kRows - 1); };
  const auto weights = [&](const Shape& shape) { return is_quantized ? bytes(d, stored, shape) : reals(d, shape); };
  s.inputs = {ids(tokens),
              given_if(has_segments, ids(tokens)),
              weights(table),
              weights(table),
              given_if(has_segments, weights(table)),
              weights(row),
              weights(row),
              at_times(d, d.uniform_tensor(DType::i32, tokens, 0, 1))};
  s.set_at_times(d, "epsilon", 0.1);
  s.outputs = {DType::f32, DType::i32};
  if (is_quantized) {
    for (int i = 0; i < 10; ++i)
      s.inputs.push_back(given_if(has_segments || i % 5 != 2, i < 5 ? scales(d, 0.01) : bytes(d, stored)));
    return;
  }
  s.inputs.push_back(at_times(d, ids({d.pick({int64_t{1}, tokens[0]}), tokens[1]})));
  if (d.chance(0.5)) s.outputs.push_back(DType::f32);
}

/// Small whole numbers and halves, so that some are equal to an attribute and some rows are all zero.
Tensor draw_features(Dice& d, Specimen& s, DType dtype) {
  Tensor x(dtype, small_shape(d, 1, 2));
  for (int64_t i = 0; i < x.size(); ++i) set_double(x, i, static_cast<double>(d.between(-4, 4)) / 2);
  s.inputs = {x};
  return x;
}

DType feature_type(Dice& d) { return d.pick({DType::f32, DType::f32, DType::f64, DType::i64, DType::i32}); }

void scaler(Dice& d, Specimen& s) {
  const Shape count{d.pick({int64_t{1}, draw_features(d, s, feature_type(d)).shape().back()})};
  s.attributes = {{"offset", to_doubles(reals(d, count))}, {"scale", to_doubles(reals(d, count))}};
}

void imputer(Dice& d, Specimen& s) {
  s.outputs = {d.pick({DType::f32, DType::i64})};
  const int64_t count = d.pick({int64_t{1}, draw_features(d, s, s.outputs[0]).shape().back()});
  if (s.outputs[0] == DType::i64) {
    s.attributes = {{"imputed_value_int64s", d.numbers(count, 5, 9)}, {"replaced_value_int64", d.between(-1, 1)}};
    return;
  }
  s.attributes = {{"imputed_value_floats", to_doubles(reals(d, {count}))},
                  {"replaced_value_float", d.pick<double>({0, 0.5, NAN})}};
  if (Operand& x = s.inputs[0]; x && d.chance(0.5)) set_double(*x, 0, NAN);
}

void binarizer(Dice& d, Specimen& s) {
  draw_features(d, s, DType::f32);
  s.set_at_times(d, "threshold", d.pick({-1.0, 0.5}));
}

void normalizer(Dice& d, Specimen& s) {
  draw_features(d, s, feature_type(d));
  s.set("norm", d.pick({"MAX", "L1", "L2"}));
}

void feature_extractor(Dice& d, Specimen& s) {
  s.outputs = {feature_type(d)};
  const int64_t width = draw_features(d, s, s.outputs[0]).shape().back();
  s.inputs.emplace_back(d.uniform_tensor(DType::i64, small_shape(d, 0, 2), 0, static_cast<double>(width - 1)));
}

}  // namespace

std::vector<SpecimenKind> layer_specimens() {
  return {{"com.microsoft::Gelu", gelu},
          {"com.microsoft::BiasGelu", gelu},
          {"com.microsoft::FastGelu", gelu},
          {"com.microsoft::QuickGelu", gelu},
          {"com.microsoft::FusedConv", fused_conv},
          {"com.microsoft::FusedGemm", fused_gemm},
          {"com.microsoft::FusedMatMul", fused_matmul},
          {"com.microsoft::TransposeMatMul", fused_matmul},
          {"SimplifiedLayerNormalization", simplified_norm},
          {"com.microsoft::SkipLayerNormalization", skip_norm},
          {"com.microsoft::SkipSimplifiedLayerNormalization", skip_norm},
          {"com.microsoft::EmbedLayerNormalization", embed_norm},
          {"com.microsoft::QEmbedLayerNormalization", embed_norm},
          {"ai.onnx.ml::Scaler", scaler},
          {"ai.onnx.ml::Imputer", imputer},
          {"ai.onnx.ml::Binarizer", binarizer},
          {"ai.onnx.ml::Normalizer", normalizer},
          {"ai.onnx.ml::ArrayFeatureExtractor", feature_extractor}};
}

}  // namespace twinrun::fuzzing
