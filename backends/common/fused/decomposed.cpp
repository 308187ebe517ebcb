#include "backends/common/fused/decomposed.h"

#include "runtime/graph/error_context.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {

void add_decomposed(OpRegistry& ops, OpDef def, Wire* (*decompose)(Expansion&)) {
  def.domain = kTwinrunDomain;
  if (def.types.contains(kAllTypes)) def.types = kFloats;
  def.reference = [&ops, decompose](ReferenceContext& c) {
    Graph graph(ops);
    Node node = c.node();
    for (int i = 0; i < c.input_count(); ++i)
      node.inputs[i] = c.has_input(i) ? graph.add_constant(c.input_name(i), c.input(i)) : nullptr;
    Expansion expansion(graph, node, nullptr);
    const Wire* result = decompose(expansion);
    for (const Node& part : graph.nodes()) {
      std::vector<const Value*> inputs;
      inputs.reserve(part.inputs.size());
      for (const Wire* input : part.inputs) inputs.push_back(input != nullptr ? &input->type.value : nullptr);
      part.output()->type.value = evaluate(part, inputs).front();
    }
    c.set_output(0, result->type.value);
  };
  def.error = [decompose](ErrorContext& c) {
    c.set(0, c.bound_nodes([&](Expansion& e) { return std::vector{decompose(e)}; }).front());
  };
  ops.add(std::move(def));
}

}  // namespace twinrun
