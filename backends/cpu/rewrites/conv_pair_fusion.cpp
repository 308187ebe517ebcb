#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/operators/conv_pair.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "ops/nn/window.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

bool are_dense_and_depthwise(const Node& first, const Node& second) {
  const auto is_usable = [](const Node& conv) {
    return conv.inputs.size() <= kFusedAddend && conv.input(0)->type.rank() == 4 && is_float32(conv.output()) &&
           conv.output()->type.dims && conv.input(1)->type.constant() != nullptr && conv.input(1)->type.rank() == 4 &&
           is_per_channel_or_absent(conv.input(2), conv);
  };
  if ((!second.is("Conv") && !second.is("FusedConv")) || !is_usable(first) || !is_usable(second) ||
      NodeView(first).int_attr("group", 1) != 1)
    return false;
  const Shape dense = *first.input(1)->type.shape(), depthwise = *second.input(1)->type.shape();
  return depthwise[0] == dense[0] && NodeView(second).int_attr("group", 1) == dense[0] && depthwise[1] == 1;
}

/// Why those two stay apart, or nothing.
std::string_view obstacle_to_pair(const Node& first, const Node& second) {
  // A smaller image stays in the cache by itself. With few pixels, threads would repeat much of each other's bands.
  constexpr int64_t kLeastElements = 50'000, kMostPixelsApart = 256;
  const Shape dense = *first.input(1)->type.shape();
  if (dense[1] >= 16 && dense[2] * dense[3] > 1) return "the first convolution has faster algorithms by itself";
  const std::optional<Shape> size = to_shape(spatial_part(*first.output()->type.dims));
  if (size && (element_count(*size) * dense[0] < kLeastElements || element_count(*size) <= kMostPixelsApart))
    return "the image between them is small";
  // Only finite weights are lowered.
  return (first.is("LowPrecisionConv") || is_finite_constant(first.input(1)->type)) &&
                 is_finite_constant(second.input(1)->type)
             ? ""
             : "a weight is not finite";
}

Outcome fuse_pair(Patch& p) {
  const Node &first = p.producer("y"), &second = p.node();
  if (!are_dense_and_depthwise(first, second)) return {};
  if (const std::string_view reason = obstacle_to_pair(first, second); !reason.empty()) return decline("{}", reason);
  Attributes attributes = first.attributes;
  for (const auto& [name, value] : second.attributes) attributes.emplace_back(std::string(kSecondPrefix) + name, value);
  return p.add("twinrun::FusedConvPair",
               {first.input(0), first.input(1), first.input(kFusedBias), second.input(1), second.input(kFusedBias)},
               std::move(attributes));
}

}  // namespace

bool pairs_up(const Node& first, const Node& second) {
  return are_dense_and_depthwise(first, second) && obstacle_to_pair(first, second).empty();
}

Rewrite conv_pair_fusion() {
  using pattern::op;
  Rewrite rewrite{.name = "fuse-conv-pair", .apply = fuse_pair};
  for (std::string_view first : {"Conv", "FusedConv", "LowPrecisionConv"}) {
    for (std::string_view second : {"Conv", "FusedConv"}) rewrite.patterns.push_back(op(second, {op(first).as("y")}));
  }
  return rewrite;
}

}  // namespace twinrun::cpu
