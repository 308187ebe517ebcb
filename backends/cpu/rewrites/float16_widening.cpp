// Processors have little arithmetic in 16-bit floats, so such a model runs on the float32 kernels, and rounds less
// often.
#include "backends/common/filter_recipe.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "ops/common/wiring.h"
#include "runtime/core/storage.h"
#include "runtime/graph/op_registry.h"

#include <algorithm>
#include <array>

namespace twinrun::cpu {

namespace {

bool is_half(const Wire* wire) {
  return wire != nullptr && wire->type.is_tensor() &&
         (wire->type.dtype == DType::f16 || wire->type.dtype == DType::bf16);
}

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
         !node.is("QuantizeLinear") && std::ranges::any_of(node.inputs, is_half) &&
         std::ranges::all_of(node.inputs, is_tensor) && std::ranges::all_of(node.outputs, is_tensor) &&
         std::ranges::none_of(node.attributes, holds_type);
}

/// The model's own Casts keep their rounding.
bool is_added_cast(const Node& node) {
  const auto is_cast = [](const SourceNode& source) { return source.op.starts_with("Cast"); };
  return node.is("Cast") && !node.rewrites.empty() && std::ranges::none_of(node.sources, is_cast);
}

/// The float32 value that this rewrite has rounded to `wire`, or null.
Wire* before_rounding(const Wire* wire) {
  const Node* cast = wire->producer;
  return cast != nullptr && is_added_cast(*cast) && is_float32(cast->input(0)) ? cast->input(0) : nullptr;
}

Wire* widened(Patch& p, Wire* wire) {
  if (Wire* wide = before_rounding(wire)) return wide->origin != nullptr ? wide : with_origin_of(wire, wide);
  const Tensor* stored = wire->type.constant();
  if (stored == nullptr) return with_origin_of(wire, cast(p, wire, DType::f32));
  Tensor wide = TensorStorage::uninitialized(DType::f32, stored->shape());
  simd::from_16_bits(stored->dtype(), static_cast<const uint16_t*>(stored->data()), wide.values<float>().data(),
                     stored->size());
  const bool wants_recipe = p.node().is("Conv") && wire == p.input(1) && suits_winograd(p.node());
  Wire* constant = p.constant(wants_recipe ? FilterRecipe::of(*stored).attached_to(wide) : wide);
  constant->stored_as = stored->dtype();
  return constant;
}

Outcome widen(Patch& p) {
  const Node& node = p.node();
  // A reader may have been widened before the node that it reads.
  if (is_added_cast(node) && is_float32(node.output()) && is_half(node.input(0))) {
    if (Wire* wide = before_rounding(node.input(0))) return wide;
  }
  if (!can_widen(node)) return {};
  // Moving or selecting 16 bits is no slower, unless the data is wide already.
  const auto is_wide = [](const Wire* input) { return is_half(input) && before_rounding(input) != nullptr; };
  constexpr std::array kMoving{"Concat", "Expand", "Gather", "Pad", "Slice", "Split", "Tile", "Transpose", "Where"};
  const bool only_moves = node.def->is_view || node.def->reads_only_shapes ||
                          std::ranges::any_of(kMoving, [&](const char* op) { return node.is(op); });
  if (only_moves && std::ranges::none_of(node.inputs, is_wide)) return {};
  std::vector<Wire*> inputs = node.inputs;
  for (Wire*& input : inputs) input = is_half(input) ? widened(p, input) : input;
  std::vector<Wire*> outputs = p.add_like(node, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == nullptr) continue;
    // Later nodes know the old wire's symbols.
    if (node.outputs[i]->type.dims) outputs[i]->type.dims = node.outputs[i]->type.dims;
    if (is_half(node.outputs[i]))
      outputs[i] = cast(p, with_origin_of(node.outputs[i], outputs[i]), node.outputs[i]->type.dtype);
  }
  return outputs;
}

}  // namespace

Rewrite float16_widening() { return {"widen-halves", {pattern::any()}, widen}; }

}  // namespace twinrun::cpu
