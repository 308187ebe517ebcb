#include "backends/common/device_plan/rewrites.h"
#include "backends/common/fusions/fusions.h"
#include "backends/common/fusions/half_widening.h"
#include "runtime/core/elements.h"

namespace twinrun {
namespace {

/// A fused step would otherwise round in its middle, only to widen again.
Rewrite rounding_removal() {
  return {"widen-halves", {pattern::op("Cast")}, [](Patch& p) -> Outcome {
            const Node* narrowing = made_by(p.input(0), "Cast");
            const bool is_undone = narrowing != nullptr && is_added_cast(*narrowing) && holds_halves(p.input(0)) &&
                                   is_float32(narrowing->input(0)) && is_float32(p.node().output());
            return is_undone ? narrowing->input(0) : Outcome{};
          }};
}

/// Filters that are to lie in 16 bits take no factor, which they would have to be rounded for. An epilogue applies it.
RewritePass conv_fusions_for(bool narrows_float32) {
  RewritePass pass = conv_fusions([](const Node&) { return false; });
  for (Rewrite& rewrite : pass) {
    if (!rewrite.name.starts_with("fold-")) continue;
    rewrite.apply = [narrows_float32, fold = rewrite.apply](Patch& p) {
      const bool is_narrow = narrows_float32 || p.producer("y").input(1)->stored_as != DType::undefined;
      return is_narrow && !p.node().is("Add") ? Outcome{} : fold(p);
    };
  }
  return pass;
}

Rewrite noting_halves(Rewrite widening, const std::shared_ptr<ModelValues>& model) {
  widening.survey = [model](const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const Wire* result : node.outputs) {
        if (holds_halves(result) && result->origin != nullptr) model->halves[result->origin] = result->type.dtype;
      }
    }
  };
  return widening;
}

RewritePass noting_merges(RewritePass pass, const std::shared_ptr<ModelValues>& model) {
  Rewrite& merging = *std::ranges::find(pass, duplicate_merging().name, &Rewrite::name);
  merging.apply = [model, merge = merging.apply](Patch& p) {
    Outcome outcome = merge(p);
    for (const Wire* twin : outcome.replacements) {
      if (twin->origin != p.node().output()->origin) model->merged.insert({twin->origin, p.node().output()->origin});
    }
    return outcome;
  };
  return pass;
}

}  // namespace

std::vector<RewritePass> device_plan(const PartOf& part_of, const Precisions& precisions) {
  const bool narrows_float32 = precisions.preferred == Arithmetic::f16;
  const auto model = std::make_shared<ModelValues>();
  const auto has_kernel = [part_of](const Node& node) { return part_of(node).role != Role::refused; };
  const auto in_float32 = [](const Node&, const Wire& stored) {
    return converted(*stored.type.constant(), DType::f32);
  };
  return {joined({decoder_lowerings(/*traces_all_sizes=*/true),
                  noting_merges(simplifications(has_kernel), model),
                  slice_simplifications(),
                  {noting_halves(half_widening({in_float32}), model), rounding_removal()},
                  movement_lowerings()}),
          compound_operators(),
          joined({conv_fusions_for(narrows_float32), matmul_fusions(nullptr), {activation_fusion()}}),
          joined({{constant_folding(), attention_fusion()}, attention_operand_fusions()}),
          {sibling_fusion(part_of)},
          {group_fusion(part_of)},
          {half_storage(part_of, narrows_float32, model)}};
}

}  // namespace twinrun
