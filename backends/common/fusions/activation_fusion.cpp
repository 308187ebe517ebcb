#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"

namespace twinrun {

std::optional<Attributes> as_fused_activation(const Node& activation) {
  const std::optional<Chain::Link> function = link_of(activation);
  if (!function) return std::nullopt;
  Attributes attributes{{"activation", std::string(activation.op())}};
  const Attributes bounds{{"min", function->alpha}, {"max", function->beta}};
  for (const auto& [name, value] : activation.is("Clip") ? bounds : activation.attributes) {
    if (name != "consumed_inputs") attributes.emplace_back(std::string(kActivationPrefix) + name, value);
  }
  return attributes;
}

Rewrite activation_fusion() {
  using namespace pattern;
  Rewrite rewrite{.name = "fuse-activation"};
  for (std::string_view activation : kFusedActivations) {
    for (std::string_view core : {"Conv", "FusedConv", "MatMul", "FusedMatMul", "LowPrecisionConv",
                                  "LowPrecisionMatMul", "BlockMatMul", "HalfMatMul"})
      rewrite.patterns.push_back(op(activation, {op(core).as("y")}));
  }
  rewrite.apply = [](Patch& p) -> Outcome {
    if (!is_float32(p["y"])) return decline("it is not float32");
    if (NodeView(p.producer("y")).has_attr("activation")) return decline("there is an activation already");
    const std::optional<Attributes> activation = as_fused_activation(p.node());
    if (!activation) return decline("its bounds are not constant numbers");
    FusedNode fused(p.producer("y"));
    fused.attributes.insert(fused.attributes.end(), activation->begin(), activation->end());
    return fused.add_to(p);
  };
  return rewrite;
}

}  // namespace twinrun
