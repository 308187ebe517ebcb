#include "backends/common/fused/decomposed.h"
#include "backends/cpu/operators/conv_pair.h"
#include "ops/common/op.h"
#include "ops/common/wiring.h"
#include "ops/nn/conv.h"

namespace twinrun::cpu {
namespace {

/// The second filters are depthwise, and their shape is known.
void conv_pair_shape(ShapeContext& c) {
  describe_convolution(c, 1);
  Dims dims = *c.output_type(0).dims;
  const Node second = second_of_pair(c.node());
  std::ranges::copy(window_output(NodeView(second), spatial_part(dims), spatial_part(c.shape(kSecondFilters))),
                    dims.begin() + 2);
  c.set_dims(0, dims);
  c.set_dtype(0, c.dtype_attr("to", DType::f32));
}

double conv_pair_flops(const ShapeContext& c) {
  const Shape x = c.shape(0), first = c.shape(1), y = c.output_shape();
  const auto count = [](const Shape& shape) { return static_cast<double>(element_count(shape)); };
  return 2 * static_cast<double>(x[0]) *
         (count(first) * count(window_of(c, spatial_part(x), spatial_part(first)).output) +
          count(c.shape(kSecondFilters)) * count(spatial_part(y)));
}

Wire* expand_conv_pair(Expansion& e) {
  Attributes first = e.node().attributes;
  std::erase_if(first, [](const auto& entry) { return entry.first.starts_with(kSecondPrefix) || entry.first == "to"; });
  Wire* middle = e.add(e.input(0)->type.dtype == DType::bf16 ? "twinrun::LowPrecisionConv" : "twinrun::FusedConv",
                       {e.input(0), e.input(1), e.node().input(kFusedBias)}, std::move(first));
  Wire* y = e.add("twinrun::FusedConv", {middle, e.input(kSecondFilters), e.node().input(kSecondBias)},
                  second_of_pair(e.node()).attributes);
  return cast(e, y, e.dtype_attr("to", DType::f32));
}

}  // namespace

Node second_of_pair(const Node& pair) {
  Node second{.def = pair.def, .opset = pair.opset, .sources = pair.sources};
  for (const auto& [name, value] : pair.attributes) {
    if (name.starts_with(kSecondPrefix)) second.attributes.emplace_back(name.substr(kSecondPrefix.size()), value);
  }
  return second;
}

void add_conv_pair_ops(OpRegistry& ops) {
  static const std::string conv = std::string(kConvAttributes) + std::string(kActivationAttributes),
                           pair = message("to {} {}{}", conv, kSecondPrefix,
                                          join(split(conv, ' '), message(" {}", kSecondPrefix)));
  add_decomposed(ops,
                 {.name = "FusedConvPair",
                  .inputs = {4, 5},
                  .attributes = pair,
                  .shape = conv_pair_shape,
                  .flops = conv_pair_flops},
                 expand_conv_pair);
}

}  // namespace twinrun::cpu
