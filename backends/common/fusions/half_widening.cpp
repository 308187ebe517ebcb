// A model in 16-bit floats runs on the float32 fusions and kernels, and rounds less often.
#include "backends/common/fusions/half_widening.h"

#include <algorithm>
#include <array>

#include "backends/common/simplifications.h"
#include "ops/common/wiring.h"
#include "runtime/core/minifloat.h"
#include "runtime/graph/kv_cache.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

bool holds_halves(const Wire* wire) { return wire != nullptr && wire->type.is_tensor() && is_half(wire->type.dtype); }

bool is_added_cast(const Node& node) {
  const auto is_cast = [](const SourceNode& source) { return source.op.starts_with("Cast"); };
  return node.is("Cast") && !node.rewrites.empty() && std::ranges::none_of(node.sources, is_cast);
}

namespace {

/// Whether the operator does to float32 what it does to its own type: no attribute names that type, and no result hangs
/// on one ULP of an input.
bool can_widen(const Node& node) {
  const auto is_tensor = [](const Wire* wire) {
    return wire == nullptr || (wire->type.is_tensor() && wire->type.dtype != DType::undefined);
  };
  const auto holds_type = [](const auto& entry) {
    return std::holds_alternative<Tensor>(entry.second) || entry.first.ends_with("dtype") || entry.first == "to";
  };
  return is_pure(node) && !node.has_subgraphs() && !node.is("CastLike") && !node.is("Range") &&
         !node.is("QuantizeLinear") && !node.is("HalfMatMul") && !node.is("GatherColumns") &&
         !node.is("FusedAttention") && std::ranges::any_of(node.inputs, holds_halves) &&
         std::ranges::all_of(node.inputs, is_tensor) && std::ranges::all_of(node.outputs, is_tensor) &&
         std::ranges::none_of(node.attributes, holds_type);
}

/// The float32 value that this rewrite has rounded to `wire`, or null.
Wire* before_rounding(const Wire* wire) {
  const Node* cast = wire->producer;
  return cast != nullptr && is_added_cast(*cast) && is_float32(cast->input(0)) ? cast->input(0) : nullptr;
}

/// A KV cache stays in its own type, since all of it would be converted for each token.
bool keeps_a_cache(const Node& node) {
  return node.is("AppendToCache") || node.is("CutFromCache") || node.is("SeenKeys") ||
         (node.is("Concat") && kv_append_of(node.output()));
}

std::vector<Wire*> in_float32(Patch& p, const Widening& widening) {
  if (Wire* product = widening.product != nullptr ? widening.product(p) : nullptr) return {product};
  std::vector<Wire*> inputs = p.node().inputs;
  for (Wire*& input : inputs) input = holds_halves(input) ? widened(p, input, widening) : input;
  return p.add_like(p.node(), inputs);
}

/// Masks go between whole numbers and halves, for which there is no kernel. Null for any other Cast.
Wire* cast_by_float32(Patch& p) {
  constexpr TypeSet kWhole = kIndices | kBool;
  const DType from = p.input(0)->type.dtype, to = p.node().output()->type.dtype;
  // Float32 holds every whole number that is finite in float16, so none is rounded twice.
  if (!(is_half(from) && kWhole.contains(to)) && !(kWhole.contains(from) && to == DType::f16)) return nullptr;
  return p.input(0)->is_constant() ? nullptr : cast(p, cast(p, p.input(0), DType::f32), to);
}

Outcome widen(Patch& p, const Widening& widening) {
  const Node& node = p.node();
  // A reader may have been widened before the node that it reads.
  if (is_added_cast(node) && is_float32(node.output()) && holds_halves(node.input(0))) {
    if (Wire* wide = before_rounding(node.input(0))) return wide;
  }
  if (Wire* result = node.is("Cast") ? cast_by_float32(p) : nullptr) return result;
  if (!can_widen(node) || keeps_a_cache(node)) return {};
  // Moving or selecting 16 bits is no slower, unless the data is wide already.
  const auto is_wide = [](const Wire* input) { return holds_halves(input) && before_rounding(input) != nullptr; };
  constexpr std::array kMoving{"Concat", "Expand", "Gather", "Pad", "Slice", "Split", "Tile", "Transpose", "Where"};
  const bool only_moves = node.def->is_view || node.def->reads_only_shapes ||
                          std::ranges::any_of(kMoving, [&](const char* op) { return node.is(op); });
  if (only_moves && std::ranges::none_of(node.inputs, is_wide)) return {};
  std::vector<Wire*> outputs = in_float32(p, widening);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == nullptr) continue;
    // Later nodes know the old wire's symbols.
    if (node.outputs[i]->type.dims) outputs[i]->type.dims = node.outputs[i]->type.dims;
    if (holds_halves(node.outputs[i]))
      outputs[i] = cast(p, with_origin_of(node.outputs[i], outputs[i]), node.outputs[i]->type.dtype);
  }
  return outputs;
}

}  // namespace

Wire* unrounded(Wire* wire) {
  Wire* wide = before_rounding(wire);
  return wide == nullptr || wide->origin != nullptr ? wide : with_origin_of(wire, wide);
}

Wire* widened(Patch& p, Wire* wire, const Widening& widening) {
  if (Wire* wide = unrounded(wire)) return wide;
  const Tensor* stored = wire->type.constant();
  if (stored == nullptr) return with_origin_of(wire, cast(p, wire, DType::f32));
  Wire* constant = p.constant(widening.constant(p.node(), *wire));
  constant->stored_as = stored->dtype();
  return constant;
}

Rewrite half_widening(const Widening& widening) {
  return {"widen-halves", {pattern::any()}, [widening](Patch& p) { return widen(p, widening); }};
}

}  // namespace twinrun
