// What fusions share.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "backends/common/fused/chain.h"
#include "backends/common/fusions/fusions.h"

namespace twinrun {

/// A Slice's start and end as the model gives them, if they are constants for one axis, with a step of 1.
std::optional<Interval> requested_interval_of(const Node& slice);
/// What a Slice keeps, if that is a constant interval of one axis whose size is known.
std::optional<Interval> interval_of(const Node& slice);

/// The value of a constant of one element, unless its rank could widen what it is combined with.
std::optional<double> scalar_beside(const Wire* constant, const Wire* other);

inline bool is_any_of(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op) != names.end();
}
bool has_any(const Node& node, std::initializer_list<const char*> attributes);

/// Whether a MatMul or FusedMatMul of two matrices reads this operand transposed.
bool is_transposed(const Node& matmul, int operand);
/// For a convolution with constant filters: whether `wire` is null, or a constant with a number for each filter.
bool is_per_channel_or_absent(const Wire* wire, const Node& conv);

inline constexpr auto kFusedActivations = std::to_array<std::string_view>(
    {"Relu", "Clip", "LeakyRelu", "Gelu", "HardSigmoid", "HardSwish", "Swish", "Sigmoid", "Tanh"});
/// The attributes by which a fused node names such an activation. Nothing if its bounds are not constant numbers.
std::optional<Attributes> as_fused_activation(const Node& activation);

/// Replaces any attribute of that name.
void set_attribute(Attributes& attributes, const std::string& name, Attribute value);

/// A Conv, MatMul or fused node, as the parts of a fused node that is yet to be added.
struct FusedNode {
  explicit FusedNode(const Node& node);
  Wire* add_to(Patch& patch) const;

  std::string op;
  std::vector<Wire*> inputs;  ///< At least four.
  Attributes attributes;
};

}  // namespace twinrun
