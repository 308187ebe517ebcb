// Reads the parameters of elementwise operators, for the kernels and the fusions that take them as numbers.
#include <cmath>
#include <limits>

#include "backends/common/fused/chain.h"
#include "backends/common/fused/fused.h"
#include "runtime/core/elements.h"

namespace twinrun {
namespace {

/// With the operator's defaults, and rounded to float32.
Chain::Link link_from_attributes(std::string_view op, const NodeView& node, const std::string& prefix) {
  const auto number = [&](const char* name, float absent) -> double {
    return static_cast<float>(node.float_attr(prefix + name, absent));
  };
  constexpr float kLargest = std::numeric_limits<float>::max();
  Chain::Link link{std::string(op)};
  if (op == "Clip") {
    link.alpha = number("min", -kLargest);
    link.beta = number("max", kLargest);
  } else if (op == "Gelu") {
    link.alpha = node.string_attr(prefix + "approximate", "none") == "tanh" ? 1 : 0;
  } else {
    link.alpha = number("alpha", op == "Elu" || op == "Swish" ? 1
                                 : op == "HardSigmoid"        ? 0.2F
                                 : op == "LeakyRelu"          ? 0.01F
                                                              : 0);
    link.beta = number("beta", op == "HardSigmoid" ? 0.5F : 0);
  }
  return link;
}

/// NaN unless the wire is a constant of one element.
float scalar_or_nan(const Wire* wire, float absent) {
  if (wire == nullptr) return absent;
  const Tensor* constant = wire->type.constant();
  return constant != nullptr && constant->size() == 1 ? static_cast<float>(get_double(*constant, 0)) : NAN;
}

}  // namespace

bool is_binary_link(std::string_view op) {
  return op == "Add" || op == "Sub" || op == "Mul" || op == "Div" || op == "Max" || op == "Min";
}

std::optional<Chain::Link> link_of(const Node& node) {
  if (!node.is(node.op()) || (is_binary_link(node.op()) && (node.inputs.size() != 2 || !node.attributes.empty())))
    return std::nullopt;
  Chain::Link link = link_from_attributes(node.op(), NodeView(node), "");
  if (node.is("Pow")) {
    link.alpha = scalar_or_nan(node.input(1), NAN);
    const bool may_widen = node.input(1)->type.rank() > std::max(0, node.input(0)->type.rank());
    if (may_widen || (link.alpha != 2 && link.alpha != 3)) return std::nullopt;
  }
  if (node.is("Clip") && node.opset >= 11) {
    link.alpha = scalar_or_nan(node.input(1), -INFINITY);
    link.beta = scalar_or_nan(node.input(2), INFINITY);
  }
  return std::isnan(link.alpha) || std::isnan(link.beta) ? std::nullopt : std::optional(link);
}

std::optional<Chain::Link> activation_link_of(const Node& fused) {
  const NodeView view(fused);
  if (!view.has_attr("activation")) return std::nullopt;
  return link_from_attributes(view.string_attr("activation"), view, std::string(kActivationPrefix));
}

}  // namespace twinrun
