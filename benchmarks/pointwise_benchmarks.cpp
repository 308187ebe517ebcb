// A 1×1 convolution of one image against the matmul that computes the same, in each layout and precision.
#include <algorithm>
#include <cmath>

#include "harness.h"
#include "runtime/core/elements.h"
#include "runtime/core/text.h"

namespace twinrun::benchmarks {
namespace {

struct Form {
  SessionOptions options;
  double allowed_rms_error = 0;
  /// Whether the model itself has the layer in bytes, as static quantization writes it.
  bool is_quantized = false;
};

constexpr float kStep = 1.0F / 127;

Expr data_of(GraphBuilder& g, const Expr& x, const Form& form) {
  if (!form.is_quantized) return x;
  const Tensor scale = Tensor::of<float>({}, {kStep}), zero = tensor_from_ints(DType::u8, {}, {128});
  return g.op("DequantizeLinear", {g.op("QuantizeLinear", {x, scale, zero}), scale, zero});
}

Expr weights_of(GraphBuilder& g, const Tensor& values, const Form& form) {
  if (!form.is_quantized) return g.constant(values);
  Tensor bytes(DType::i8, values.shape());
  std::ranges::transform(values.values<float>(), bytes.values<int8_t>().begin(),
                         [](float value) { return static_cast<int8_t>(std::lround(value / kStep)); });
  return g.op("DequantizeLinear", {bytes, Tensor::of<float>({}, {kStep})});
}

struct Layer {
  int64_t side, channels, filters;
  bool is_channels_last;
  Form form;

  Shape image() const { return is_channels_last ? Shape{1, side, side, channels} : Shape{1, channels, side, side}; }
  Tensor weights() const { return random_tensor({filters, channels}); }

  Expr convolution(GraphBuilder& g, const Expr& x) const {
    const Expr y = g.op("Conv", {data_of(g, is_channels_last ? transpose(x, kToChannelsFirst) : x, form),
                                 weights_of(g, weights().reshaped({filters, channels, 1, 1}), form)});
    return is_channels_last ? transpose(y, kToChannelsLast) : y;
  }

  Expr product(GraphBuilder& g, const Expr& x) const {
    if (is_channels_last) return matmul(data_of(g, x, form), weights_of(g, transposed(weights(), {1, 0}), form));
    return reshape(matmul(weights(), reshape(x, {channels, side * side})), {1, filters, side, side});
  }
};

/// Each matmul is checked against the interpreter's convolution, which shows that the two are equivalent.
void add_pair(const std::string& name, const Layer& layer) {
  const auto problem = [=](Expr (Layer::*formula)(GraphBuilder&, const Expr&) const) {
    Problem made({layer.image()},
                 [&](GraphBuilder& g, const std::vector<Expr>& x) { return (layer.*formula)(g, x[0]); });
    made.allowed_rms_error = layer.form.allowed_rms_error;
    return made;
  };
  const LazyProblem as_conv = lazily([=] { return problem(&Layer::convolution); });
  add_session(name + "/conv", as_conv, layer.form.options);
  add_session(name + "/matmul", lazily([=] {
                Problem made = problem(&Layer::product);
                made.expected = as_conv.get().expected;
                return made;
              }),
              layer.form.options);
}

// The low-precision kernels take stored weights on the right, which a plain image would need on the left.
void add_layer(std::string_view network, int64_t side, int64_t channels, int64_t filters) {
  const std::string name = message("conv1x1/{}_{}x{}x{}_to_{}/", network, side, side, channels, filters);
  const Form f32{kOneThread}, int8{.options = kOneThread, .is_quantized = true};
  Form bf16{.options = kOneThread, .allowed_rms_error = 1e-2};
  bf16.options.precision = Precision::bf16;
  add_pair(name + "plain", {side, channels, filters, false, f32});
  add_pair(name + "channels_last", {side, channels, filters, true, f32});
  add_pair(name + "channels_last_bf16", {side, channels, filters, true, bf16});
  add_pair(name + "channels_last_int8", {side, channels, filters, true, int8});
}

}  // namespace

void add_pointwise_benchmarks() {
  add_layer("resnet", 56, 64, 256);
  add_layer("resnet", 28, 512, 128);
  add_layer("resnet", 14, 256, 1024);
  add_layer("resnet", 7, 2048, 512);
  add_layer("mobilenet", 112, 32, 64);
  add_layer("mobilenet", 56, 128, 128);
  add_layer("mobilenet", 14, 512, 512);
  add_layer("mobilenet", 7, 1024, 1024);
}

}  // namespace twinrun::benchmarks
