// The operators that ONNX Runtime's static quantizer writes: a standard operator between dequantizing and quantizing.
#include "ops/microsoft/channels_last.h"
#include "ops/microsoft/microsoft.h"
#include "ops/nn/conv.h"
#include "ops/quantization/quantize.h"

namespace twinrun {
namespace {

/// Input `first` as real numbers. Its scale and zero point follow it.
Wire* dequantized(Expansion& e, int first) {
  return e.add("DequantizeLinear", {e.input(first), e.input(first + 1), e.node().input(first + 2)});
}

/// Quantizes by input `scale` and the zero point after it. Without that, the result has the type of input 0.
Wire* quantized(Expansion& e, Wire* y, int scale) {
  if (e.has_input(scale + 1)) return e.add("QuantizeLinear", {y, e.input(scale), e.input(scale + 1)});
  return e.add("QuantizeLinear", {y, e.input(scale)},
               {{"output_dtype", static_cast<int64_t>(known_dtype(e, e.input(0)))}});
}

/// Applies `compute`, which expects channels on axis 1, to data that may have them last.
Wire* with_channels_first(Expansion& e, Wire* x, const std::function<Wire*(Wire*)>& compute) {
  return e.flag_attr("channels_last") ? to_channels_last(e, compute(to_channels_first(e, x))) : compute(x);
}

/// "QLinearSigmoid" holds a "Sigmoid".
std::string_view inner_operator(const Expansion& e) { return e.node().op().substr(std::string_view("QLinear").size()); }

std::vector<Wire*> expand_unary(Expansion& e) {
  Attributes attributes = e.node().attributes;
  std::erase_if(attributes, [](const auto& attribute) { return attribute.first == "channels_last"; });
  const auto compute = [&](Wire* x) { return e.add(inner_operator(e), {x}, attributes); };
  return {quantized(e, with_channels_first(e, dequantized(e, 0), compute), 3)};
}

std::vector<Wire*> expand_binary(Expansion& e) {
  return {quantized(e, e.add(inner_operator(e), {dequantized(e, 0), dequantized(e, 3)}), 6)};
}

std::vector<Wire*> expand_softmax(Expansion& e) {
  Wire* x = dequantized(e, 0);
  const bool flattens = e.int_attr("opset") < 13;
  const Attributes axis{{"axis", e.int_attr("axis", -1)}};
  if (!flattens) return {quantized(e, e.add("Softmax", {x}, axis), 3)};
  return {quantized(e, reshape(e, e.add("Softmax", {e.add("Flatten", {x}, axis)}), {e.add("Shape", {x})}), 3)};
}

std::vector<Wire*> expand_where(Expansion& e) {
  return {quantized(e, e.add("Where", {e.input(0), dequantized(e, 1), dequantized(e, 4)}), 7)};
}

std::vector<Wire*> expand_concat(Expansion& e) {
  std::vector<Wire*> parts;
  for (int first = 2; first < std::ssize(e.node().inputs); first += 3) parts.push_back(dequantized(e, first));
  return {e.add("QuantizeLinear", {concat(e, parts, e.int_attr("axis")), e.input(0), e.input(1)})};
}

std::vector<Wire*> expand_qlinear_conv(Expansion& e) {
  return {with_channels_first(e, e.input(0), [&](Wire* x) {
    std::vector<Wire*> inputs = e.node().inputs;
    inputs[0] = x;
    return e.add("QLinearConv", inputs, attributes_named(e, kConvAttributes));
  })};
}

std::vector<Wire*> expand_max_pool(Expansion& e) {
  return {to_channels_last(e, e.add("MaxPool", {to_channels_first(e, e.input(0))}, e.node().attributes))};
}

std::vector<Wire*> expand_between_quantizers(Expansion& e) {
  return {e.add(e.node().op(), e.node().inputs, e.node().attributes)};
}

}  // namespace

void add_qlinear_ops(OpRegistry& ops) {
  for (const char* name : {"QuantizeLinear", "DequantizeLinear"}) {
    add_microsoft_op(ops, {.name = name, .inputs = {2, 3}, .attributes = "axis", .expand = expand_between_quantizers});
  }
  for (const char* name : {"QLinearAdd", "QLinearMul"}) {
    add_microsoft_op(ops, {.name = name, .inputs = {7, 8}, .types = kBytes, .expand = expand_binary});
  }
  for (const auto& [name, attributes] : {
           std::pair{"QLinearSigmoid", ""},
           {"QLinearLeakyRelu", "alpha"},
           {"QLinearGlobalAveragePool", "channels_last"},
           {"QLinearAveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
       }) {
    add_microsoft_op(
        ops, {.name = name, .inputs = {4, 5}, .attributes = attributes, .types = kBytes, .expand = expand_unary});
  }
  add_microsoft_op(ops, {.name = "QLinearSoftmax",
                         .inputs = {4, 5},
                         .attributes = "axis opset",
                         .types = kBytes,
                         .expand = expand_softmax});
  add_microsoft_op(ops,
                   {.name = "QLinearWhere", .inputs = {9}, .types = kBytes, .typed_input = 1, .expand = expand_where});
  add_microsoft_op(ops, {.name = "QLinearConcat",
                         .inputs = {5, kMany},
                         .attributes = "axis",
                         .types = kBytes,
                         .typed_input = 2,
                         .expand = expand_concat});
  add_microsoft_op(ops, {.name = "QLinearConv",
                         .inputs = {8, 9},
                         .attributes = "auto_pad channels_last dilations group kernel_shape pads strides",
                         .types = kBytes,
                         .expand = expand_qlinear_conv});
  add_microsoft_op(ops, {.name = "NhwcMaxPool",
                         .attributes = "auto_pad ceil_mode dilations kernel_shape pads strides",
                         .types = kBytes,
                         .expand = expand_max_pool});
}

}  // namespace twinrun
