#include "tools/verify/lowered.h"

#include <algorithm>

#include "runtime/core/elements.h"
#include "runtime/execution/executor.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"

namespace twinrun {
namespace {

/// What docs/precision.md promises of `--precision`.
constexpr double kInt16Outputs = 4e-3, kFloat16Outputs = 1e-2, kBf16Outputs = 2e-2;

bool is_narrowed(const Wire* wire) {
  return wire != nullptr && wire->type.dtype == DType::f16 && wire->origin != nullptr &&
         wire->origin->type.dtype == DType::f32;
}

Arithmetic coarsest_in(const Plan& plan) {
  Arithmetic coarsest = Arithmetic::f32;
  for (const Step& step : plan.steps) {
    coarsest = std::max(coarsest, step.node->arithmetic);
    if (std::ranges::any_of(step.node->outputs, is_narrowed)) coarsest = std::max(coarsest, Arithmetic::f16);
    for (const auto& [graph, executor] : step.subplans) coarsest = std::max(coarsest, coarsest_in(executor->plan()));
  }
  return coarsest;
}

}  // namespace

Bounded retyped(const OpRegistry& ops, Bounded value, DType dtype) {
  if (value.value.dtype() == dtype) return value;
  if (dtype != DType::f32 || !is_half(value.value.dtype()))
    return evaluate_bounded(ops, "Cast", {std::move(value)}, {{"to", static_cast<int64_t>(dtype)}});
  value.value = converted(value.value.tensor(), dtype);
  return value;
}

bool is_widened(const Node& node) {
  if (node.is("FusedGroup")) return std::ranges::any_of(NodeView(node).graph_attr("body").nodes(), is_widened);
  const auto is_wide = [](const Wire* wire) {
    return wire != nullptr && wire->type.dtype == DType::f32 && wire->origin != nullptr &&
           is_half(wire->origin->type.dtype);
  };
  return std::ranges::any_of(node.inputs, is_wide) || std::ranges::any_of(node.outputs, is_wide);
}

LayerPrecision precision_of(const Node& product, const Precisions& precisions) {
  if (product.arithmetic != Arithmetic::int8) return {product.arithmetic};
  for (const SourceNode& source : product.sources) {
    if (const auto found = precisions.layers.find(source.id); found != precisions.layers.end()) return found->second;
  }
  return {};
}

std::optional<Encoding> Encoding::of(const Wire& wire, const Precisions& precisions) {
  if (wire.origin == nullptr) return std::nullopt;
  Encoding encoding(wire);
  if (wire.type.dtype != DType::u8 || wire.origin->type.dtype != DType::f32) return encoding;
  for (const Node* reader : wire.consumers) {
    const LayerPrecision precision = precision_of(*reader, precisions);
    if (!reader->def->flops || reader->input(0) != &wire || precision.arithmetic != Arithmetic::int8) continue;
    const Shape channels{std::ssize(precision.scales)};
    encoding.parameters_ = {{Tensor::of(channels, precision.scales)},
                            {broadcast_to(tensor_from_ints(DType::u8, {}, {precision.zero_point}), channels)}};
    encoding.attributes_ = {{"axis", int64_t{reader->op().ends_with("Conv") ? 1 : -1}}};
    return encoding;
  }
  return std::nullopt;
}

bool Encoding::is_lowered() const { return !parameters_.empty() || is_half(wire_->type.dtype); }

Bounded Encoding::encode(const OpRegistry& ops, Bounded value) const {
  if (!parameters_.empty())
    return evaluate_bounded(ops, "QuantizeLinear", {std::move(value), parameters_[0], parameters_[1]}, attributes_);
  const bool are_floats = value.value.is_tensor() && kFloats.contains({value.value.dtype(), wire_->type.dtype});
  return are_floats ? retyped(ops, std::move(value), wire_->type.dtype) : value;
}

Value Encoding::decode(const OpRegistry& ops, const Value& held) const {
  if (parameters_.empty()) return held;
  return evaluate_bounded(ops, "DequantizeLinear", {{held}, parameters_[0], parameters_[1]}, attributes_).value;
}

double promised_error(const Plan& plan, double max_error) {
  const Arithmetic coarsest = coarsest_in(plan);
  if (coarsest == Arithmetic::f32) return 0;
  if (max_error > 0) return max_error;
  return coarsest == Arithmetic::i16 ? kInt16Outputs : coarsest == Arithmetic::f16 ? kFloat16Outputs : kBf16Outputs;
}

}  // namespace twinrun
