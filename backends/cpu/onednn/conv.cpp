#include "backends/common/fused/fused.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/onednn/weighted.h"
#include "ops/nn/window.h"

namespace twinrun::cpu {
namespace {

/// Stands in for a spatial size that is not yet known, when the weights' layout is chosen.
constexpr int64_t kTypicalSize = 64;

WeightedNode convolution(const NodeView& node, const Shape& x, const Shape& filters) {
  const Window w = window_of(node, spatial_part(x), spatial_part(filters));
  Shape y{x[0], filters[0]};
  y.insert(y.end(), w.output.begin(), w.output.end());
  const dnnl::memory::desc source = describe(x, kConvLayout), result = describe(y, kConvLayout);
  const auto descriptor_for = [=](const dnnl::memory::desc& weights, const dnnl::memory::desc& bias,
                                  const dnnl::primitive_attr& attributes) {
    return dnnl::convolution_forward::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, source, weights, bias,
        result, w.strides, gaps_of(w.dilations), w.pads_begin, w.pads_end, attributes, /*allow_empty=*/true);
  };
  return {.descriptor_for = descriptor_for,
          .stored_weights = describe_filters(filters, node.int_attr("group", 1), DType::f32),
          .result = result,
          .layout = kConvLayout,
          .bias = node.node().input(kFusedBias) != nullptr ? describe({filters[0]}) : dnnl::memory::desc()};
}

Shape typical_input(const KernelRequest& request, const Shape& filters) {
  const Shape kernel = spatial_part(filters);
  const Shape& dilations = request.ints_attr("dilations");
  Shape x{1, filters[1] * request.int_attr("group", 1)};
  for (size_t axis = 0; axis < kernel.size(); ++axis)
    x.push_back(kTypicalSize + (kernel[axis] - 1) * (dilations.empty() ? 1 : dilations[axis]));
  for (int axis = 0; axis < request.type(0).rank(); ++axis) {
    const Dim& dim = (*request.type(0).dims)[axis];
    if (dim.is_number() && dim.number() > 0) x[axis] = dim.number();
  }
  return x;
}

}  // namespace

Offer make_onednn_conv(const KernelRequest& request) {
  if (request.is_reproducible()) return not_reproducible();
  const int rank = request.output_type().rank();
  if (rank < 3 || rank > 5 || request.type(0).rank() != rank) return refuse("needs 1 to 3 spatial axes, known ahead");
  // oneDNN takes time in proportion to the padding just to choose a kernel.
  constexpr int64_t kMostPadding = 1 << 16;
  if (std::ranges::any_of(request.ints_attr("pads"), [](int64_t pad) { return pad > kMostPadding; }))
    return refuse("takes padding of up to {}", kMostPadding);
  Kernel kernel = conv_layouts();
  std::shared_ptr<const PackedWeights> packed;
  const auto may_be_empty = [](const Dim& dim) { return dim == 0; };
  if (const Tensor* filters = request.constant(1);
      filters != nullptr && filters->size() > 0 && std::ranges::none_of(*request.type(0).dims, may_be_empty)) {
    const WeightedNode typical = convolution(request, typical_input(request, filters->shape()), filters->shape());
    packed = std::make_shared<const PackedWeights>(
        filters->values<float>().data(), typical.stored_weights, [&](const dnnl::memory::desc& weights) {
          return typical.descriptor_for(weights, typical.bias, base_attributes());
        });
    kernel.packed_inputs = {1};
  }
  kernel.prepare = [packed](const PrepareContext& c) {
    if (element_count(c.shape(0)) == 0) return Prepared{.refusal = "takes no empty data"};
    WeightedNode node = convolution(c, c.shape(0), c.shape(1));
    node.packed = packed;
    if (c.has_input(kFusedAddend)) node.addends = {kFusedAddend};
    return prepare_weighted(c, node);
  };
  return kernel;
}

}  // namespace twinrun::cpu
