#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"

namespace twinrun {

Rewrite activation_fusion() {
  using namespace pattern;
  Rewrite rewrite{.name = "fuse-activation"};
  for (std::string_view activation :
       {"Relu", "Clip", "LeakyRelu", "Gelu", "HardSigmoid", "HardSwish", "Swish", "Sigmoid", "Tanh"}) {
    for (std::string_view core :
         {"Conv", "FusedConv", "MatMul", "FusedMatMul", "LowPrecisionConv", "LowPrecisionMatMul", "BlockMatMul"})
      rewrite.patterns.push_back(op(activation, {op(core).as("y")}));
  }
  rewrite.apply = [](Patch& p) -> Outcome {
    if (!is_float32(p["y"])) return decline("it is not float32");
    if (NodeView(p.producer("y")).has_attr("activation")) return decline("there is an activation already");
    const std::optional<Chain::Link> function = link_of(p.node());
    if (!function) return decline("its bounds are not constant numbers");
    FusedNode fused(p.producer("y"));
    fused.attributes.emplace_back("activation", std::string(p.node().op()));
    const Attributes bounds{{"min", function->alpha}, {"max", function->beta}};
    for (const auto& [name, value] : p.node().is("Clip") ? bounds : p.node().attributes) {
      if (name != "consumed_inputs") fused.attributes.emplace_back(std::string(kActivationPrefix) + name, value);
    }
    return fused.add_to(p);
  };
  return rewrite;
}

}  // namespace twinrun
