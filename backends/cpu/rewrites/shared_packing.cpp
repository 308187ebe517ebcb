#include <algorithm>
#include <ranges>

#include "backends/common/fused/fused.h"
#include "backends/cpu/gemm/packed_matrix.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

bool could_read_panels(const Node& node, const Wire* weights, bool transposed) {
  return (node.is("MatMul") || node.is("FusedMatMul")) && node.input(1) == weights &&
         is_transposed(node, 1) == transposed && !has_any(node, {"alpha", "perm_a", "perm_result"});
}

Outcome share_packing(Patch& p) {
  Wire* weights = p.input(1);
  const std::optional<Shape> shape = weights->type.shape();
  const bool transposed = is_transposed(p.node(), 1);
  if (!is_float32(weights) || !shape || shape->size() != 2 || std::ranges::count(*shape, 0) > 0 ||
      weights->type.constant() != nullptr || p.has_input(kFusedPanels) ||
      !could_read_panels(p.node(), weights, transposed))
    return {};
  if (const std::optional<Shape> rows = p.input(0)->type.shape();
      rows && element_count(*rows) <= 2 * (*shape)[transposed ? 1 : 0])
    return decline("one or two rows read the matrix faster where it lies");
  const auto packs = [&](const Node* node) {
    return node->is("Panels") && NodeView(*node).flag_attr("transposed") == transposed;
  };
  // Looking at all readers would take quadratic time; packing again for each thousand costs next to nothing.
  auto latest = weights->consumers | std::views::reverse | std::views::take(1000);
  const auto found = std::ranges::find_if(latest, packs);
  FusedNode fused(p.node());
  if (found != latest.end()) {
    fused.inputs.push_back((*found)->output());
    return fused.add_to(p);
  }
  if (std::ranges::none_of(
          latest, [&](const Node* node) { return node != &p.node() && could_read_panels(*node, weights, transposed); }))
    return {};
  Shape widths;
  const PanelLayout panels(float32_micro_kernel(), 1, (*shape)[transposed ? 0 : 1]);
  for (int64_t index = 0; index < panels.count(); ++index) widths.push_back(panels[index].stride);
  fused.inputs.push_back(
      p.add("twinrun::Panels", {weights}, {{"transposed", int64_t{transposed}}, {"widths", widths}}));
  return fused.add_to(p);
}

}  // namespace

Rewrite shared_packing() {
  return {"share-packing", {pattern::op("MatMul"), pattern::op("FusedMatMul")}, share_packing};
}

}  // namespace twinrun::cpu
