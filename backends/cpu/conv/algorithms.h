// Our own convolutions. Each takes a Conv or FusedConv and gives channels-last. All but the general one need filters
// that are finite constants.
#pragma once

#include "backends/common/fused/fused.h"
#include "backends/cpu/gemm/epilogue_plan.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

inline constexpr Layout kConvLayout = Layout::channels_last;

/// For one group.
Kernel make_direct_conv(const KernelRequest& request);
/// The same by Winograd's inner product, where that pays.
Offer make_paired_conv(const KernelRequest& request);
/// For any groups and any filters.
Kernel make_general_conv(const KernelRequest& request);
/// Whether it has one group, 3×3 filters, and no stride or dilation.
bool suits_winograd(const Node& conv);
/// For such a node. `side` is that of a tile of the result: 4 or 2.
bool winograd_pays(const Node& conv, int side);
bool winograd_beats_bf16(const Node& conv);
Kernel make_winograd_conv(const KernelRequest& request, int side);
/// Whether it has narrow groups, and windows of two axes that are three pixels wide.
bool suits_grouped(const Node& conv);
Kernel make_grouped_conv(const KernelRequest& request);
/// For one filter for each channel, along one or two axes.
Kernel make_depthwise_conv(const KernelRequest& request);

/// For a FusedConvPair.
Kernel make_conv_pair(const KernelRequest& request);

/// Depthwise filters as a row of channels for each tap.
Tensor filters_by_tap(const Tensor& filters);

/// Our algorithms multiply padding as zeros, which an infinite weight would turn into NaN.
bool is_finite_constant(const Type& filters);

inline Kernel conv_layouts(Layout data = kConvLayout) {
  return {.input_layouts = {data, Layout::plain, Layout::plain, kConvLayout}, .output_layout = kConvLayout};
}

inline EpiloguePlan conv_epilogue(const PrepareContext& c) {
  return {c, kConvLayout, c.output_shape()[1], c.has_input(kFusedBias) ? kFusedBias : -1,
          c.has_input(kFusedAddend) ? std::vector<int>{kFusedAddend} : std::vector<int>{}};
}

}  // namespace twinrun::cpu
