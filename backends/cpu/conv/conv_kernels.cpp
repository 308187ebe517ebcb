// The rules that choose among the algorithms for a convolution.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/onednn/algorithms.h"

namespace twinrun::cpu {
namespace {

/// The shape of filters that our own algorithms can take, or else an empty one.
Shape own_filters(const KernelRequest& request) {
  const bool is_usable = request.type(0).rank() >= 3 && request.type(0).rank() == request.type(1).rank() &&
                         is_finite_constant(request.type(1));
  return is_usable ? request.constant(1)->shape() : Shape{};
}

template <int Side>
Offer make_winograd(const KernelRequest& request) {
  if (!suits_winograd(request.node())) return refuse("needs 3x3 filters, with no groups, strides or dilations");
  if (request.algorithm().empty() && !winograd_pays(request.node(), Side)) return refuse("is slower for these sizes");
  if (own_filters(request).empty()) return refuse("needs finite, constant filters");
  return make_winograd_conv(request, Side);
}

template <auto Make>
Offer make_direct(const KernelRequest& request) {
  if (request.int_attr("group", 1) != 1 || own_filters(request).empty())
    return refuse("needs one group of finite, constant filters");
  return Make(request);
}

Offer make_depthwise(const KernelRequest& request) {
  const Shape filters = request.type(1).shape().value_or(Shape{});
  if (filters.size() < 3 || filters.size() > 4 || filters[1] != 1 || filters[0] != request.int_attr("group", 1) ||
      own_filters(request).empty())
    return refuse("needs one finite, constant filter for each channel, along one or two axes");
  return make_depthwise_conv(request);
}

Offer make_grouped(const KernelRequest& request) {
  if (!suits_grouped(request.node()) || own_filters(request).empty())
    return refuse("needs narrow groups of finite, constant filters that are 3 wide, with strides of 1 or 2");
  return make_grouped_conv(request);
}

Offer make_general(const KernelRequest& request) {
  if (kHasOnednn && request.algorithm().empty() && !request.is_reproducible())
    return refuse("runs only where the bits must be reproducible");
  if (request.type(0).rank() < 3 || request.output_type().rank() < 3) return refuse("needs to know the rank ahead");
  return make_general_conv(request);
}

}  // namespace

void add_conv_kernels(KernelTable& table) {
  const auto add = [&](std::string_view name, Offer (*make)(const KernelRequest&)) {
    table.add({"Conv", "FusedConv"}, {name, kFloat32, make});
  };
  add("conv.winograd4", make_winograd<4>);
  add("conv.winograd2", make_winograd<2>);
  add("conv.paired", make_direct<make_paired_conv>);
  add("conv.direct", make_direct<make_direct_conv>);
  add("conv.depthwise", make_depthwise);
  add("conv.grouped", make_grouped);
  if constexpr (kHasOnednn) add("conv.onednn", make_onednn_conv);
  add("conv.general", make_general);
  table.add({"FusedConvPair"}, {"convpair.banded", {DType::f32, DType::bf16}, make_conv_pair});
}

}  // namespace twinrun::cpu
