// Steps compute in float32. This makes each of them a group that widens what it reads, and rounds what it writes.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "backends/common/device_plan/rewrites.h"
#include "backends/common/fusions/half_widening.h"
#include "backends/common/fusions/matching.h"
#include "ops/common/wiring.h"
#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"
#include "runtime/graph/shape_work.h"

namespace twinrun {
namespace {

bool has_float32_weights(const Node& node) {
  constexpr float kLargestHalf = 65504;
  if (!is_any_of(node.op(), {"Conv", "FusedConv", "MatMul", "FusedMatMul"}) || !node.is(node.op())) return false;
  const Wire* weights = node.input(1);
  return weights->is_constant() && is_float32(weights) &&
         std::ranges::all_of(weights->type.constant()->values<float>(),
                             [](float weight) { return std::abs(weight) <= kLargestHalf; });
}

class Storage {
 public:
  Storage(Patch& p, const PartOf& part_of, const ShapeWork& shape_work, bool narrows_float32, const ModelValues& model)
      : p_(p), part_of_(part_of), shape_work_(shape_work), model_(model), members_(members_of(p.node())) {
    const auto is_core = [&](const Node* member) { return part_of_(*member).is_core(); };
    for (const Node* member : members_) {
      if (half_ == DType::undefined) half_ = half_origin_of(member->output());
    }
    narrows_results_ =
        narrows_float32 && !shape_work.follows_from_shapes(p.node()) && std::ranges::any_of(members_, is_core);
    narrows_weights_ =
        narrows_results_ && half_ == DType::undefined &&
        std::ranges::all_of(members_, [&](const Node* m) { return !is_core(m) || has_float32_weights(*m); });
  }

  Outcome apply() {
    if (members_.empty() || !has_work()) return {};
    if (narrows_weights_) p_.record_arithmetic(Arithmetic::f16);
    const Graph* body = is_group(p_.node()) ? &p_.graph_attr("body") : nullptr;
    for (size_t i = 0; body != nullptr && i < body->inputs().size(); ++i)
      outer_[body->inputs()[i]] = p_.node().inputs[i];
    for (const Node* member : members_) copy(*member);

    std::vector<Wire*> outputs;
    for (size_t i = 0; const Wire* old : p_.node().outputs) {
      Wire* result = twins_.at(body != nullptr ? body->outputs()[i++].wire : old);
      result->type = old->type;
      if (const DType stored = storage_of(old); stored != DType::undefined) result = added(cast(p_, result, stored));
      result->name = old->name;
      outputs.push_back(with_origin_of(old, result));
    }
    outputs = add_group(p_, copies_, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = cast(p_, outputs[i], p_.node().outputs[i]->type.dtype);
    return outputs;
  }

 private:
  /// The type of 16 bits in which the model has a float32 value, or `undefined`.
  DType half_origin_of(const Wire* wire) const {
    const auto found = model_.halves.find(wire->origin);
    return is_float32(wire) && found != model_.halves.end() ? found->second : DType::undefined;
  }

  /// None for a node that is no kernel on the device.
  std::vector<const Node*> members_of(const Node& step) const {
    std::vector<const Node*> members;
    if (is_group(step)) {
      for (const Node& member : NodeView(step).graph_attr("body").nodes()) members.push_back(&member);
    } else if (!step.def->is_view && step.outputs.size() == 1 && !shape_work_.is_size_arithmetic(step) &&
               !is_widening(&step) && part_of_(step).role > Role::alone) {
      members.push_back(&step);
    }
    return members;
  }

  static bool is_widening(const Node* node) {
    return node != nullptr && node->is("Cast") && holds_halves(node->input(0)) && is_float32(node->output());
  }

  /// Whether the step can widen this operand as it reads it.
  bool reads_on_device(const Node& step, const Wire* operand) const {
    const std::vector<const Node*> members = members_of(step);
    const size_t position = std::ranges::find(step.inputs, operand) - step.inputs.begin();
    const Wire* own = is_group(step) ? NodeView(step).graph_attr("body").inputs()[position] : operand;
    for (const Node* member : members) {
      for (size_t i = 0; i < member->inputs.size(); ++i) {
        if (member->inputs[i] == own && part_of_(*member).takes_on_host(i)) return false;
      }
    }
    return !members.empty();
  }

  DType storage_of(const Wire* result) const {
    const bool is_asked = narrows_results_ && is_float32(result) && result->origin != nullptr;
    const DType stored = half_origin_of(result) != DType::undefined || !is_asked ? half_origin_of(result) : DType::f16;
    if (stored == DType::undefined || result->uses_as_output > 0 || model_.merged.contains(result->origin))
      return DType::undefined;
    const auto widens = [&](const Node* reader) { return reads_on_device(*reader, result); };
    return std::ranges::all_of(result->consumers, widens) ? stored : DType::undefined;
  }

  /// The constant in 16 bits, if it is to lie so.
  std::optional<Tensor> narrowed(const Node& member, size_t input) const {
    constexpr int64_t kLeastElements = 64;
    const Wire* operand = member.inputs[input];
    if (operand == nullptr || !operand->is_constant() || !is_float32(operand)) return std::nullopt;
    const Tensor& wide = *operand->type.constant();
    if (narrows_weights_ && input == 1 && part_of_(member).is_core()) return converted(wide, DType::f16);
    if (half_ == DType::undefined || wide.size() < kLeastElements || part_of_(member).takes_on_host(input))
      return std::nullopt;
    Tensor narrow = converted(wide, half_);
    const bool is_exact = std::memcmp(converted(narrow, DType::f32).data(), wide.data(), wide.byte_size()) == 0;
    return is_exact ? std::optional(std::move(narrow)) : std::nullopt;
  }

  bool absorbs(const Wire* operand) const {
    return operand != nullptr && is_widening(operand->producer) &&
           !shape_work_.is_size_arithmetic(*operand->producer) && reads_on_device(p_.node(), operand);
  }

  bool has_work() {
    for (const Node* member : members_) {
      for (size_t i = 0; i < member->inputs.size(); ++i) {
        if (std::optional<Tensor> narrow = narrowed(*member, i)) narrow_[&member->inputs[i]] = std::move(*narrow);
      }
    }
    return !narrow_.empty() || std::ranges::any_of(p_.node().inputs, [&](const Wire* wire) { return absorbs(wire); }) ||
           std::ranges::any_of(p_.node().outputs,
                               [&](const Wire* wire) { return storage_of(wire) != DType::undefined; });
  }

  Wire* added(Wire* result) {
    copies_.push_back(result->producer);
    return result;
  }

  Wire* twin_of(Wire* const& operand) {
    if (operand == nullptr) return nullptr;
    if (narrow_.contains(&operand)) return added(cast(p_, p_.constant(narrow_.at(&operand)), DType::f32));
    const auto [entry, is_new] = twins_.try_emplace(operand);
    if (!is_new) return entry->second;
    if (operand->is_constant()) return entry->second = p_.constant(*operand->type.constant());
    Wire* given = outer_.contains(operand) ? outer_.at(operand) : operand;
    return entry->second =
               absorbs(given) ? with_origin_of(given, added(cast(p_, given->producer->input(0), DType::f32))) : given;
  }

  /// Into the outer graph, from where the new group takes it.
  void copy(const Node& member) {
    std::vector<Wire*> inputs;
    inputs.reserve(member.inputs.size());
    for (Wire* const& operand : member.inputs) inputs.push_back(twin_of(operand));
    Wire* result = with_origin_of(member.output(), added(p_.add_like(member, inputs).front()));
    result->name = member.output()->name;
    result->type = member.output()->type;
    result->producer->sources = member.sources;
    twins_[member.output()] = result;
  }

  Patch& p_;
  const PartOf& part_of_;
  const ShapeWork& shape_work_;
  const ModelValues& model_;
  std::vector<const Node*> members_, copies_;
  /// The model's own type, if it has the step in 16 bits.
  DType half_ = DType::undefined;
  bool narrows_results_ = false, narrows_weights_ = false;
  std::unordered_map<Wire* const*, Tensor> narrow_;
  std::unordered_map<const Wire*, Wire*> outer_, twins_;
};

}  // namespace

Rewrite half_storage(const PartOf& part_of, bool narrows_float32, const std::shared_ptr<const ModelValues>& model) {
  const auto shape_work = std::make_shared<std::optional<ShapeWork>>();
  return {.name = "store-halves",
          .patterns = {pattern::any()},
          .apply = [=](Patch& p) { return Storage(p, part_of, shape_work->value(), narrows_float32, *model).apply(); },
          .survey = [=](const Graph& graph) { shape_work->emplace(graph); }};
}

}  // namespace twinrun
