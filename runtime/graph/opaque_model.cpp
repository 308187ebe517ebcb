#include "runtime/graph/opaque_model.h"

#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {
namespace {

/// It is in no registry, so no file can name it.
const OpDef& definition() {
  const auto shape = [](ShapeContext& c) {
    for (int i = 0; i < c.output_count(); ++i)
      c.set_type(i, Type::tensor(static_cast<DType>(c.ints_attr("output_types")[i])));
  };
  static const OpDef def{.name = "OpaqueModel",
                         .domain = kTwinrunDomain,
                         .inputs = {1, kMany},
                         .outputs = {1, kMany},
                         .attributes = "model output_types",
                         .shape = shape,
                         .reference = [](ReferenceContext& c) { c.fail("only a backend that reads ONNX can run it"); }};
  return def;
}

}  // namespace

Graph graph_of_opaque_model(std::string model, const std::vector<Type>& inputs, const std::vector<DType>& outputs,
                            const OpRegistry& ops) {
  Graph graph(ops);
  Node node{.def = &definition(), .opset = kNewestOpset, .sources = {{0, "model", "OpaqueModel"}}};
  for (const Type& type : inputs) node.inputs.push_back(graph.add_input(message("x{}", node.inputs.size()), type));
  std::vector<int64_t> types;
  for (const DType dtype : outputs) {
    node.outputs.push_back(graph.add_wire(message("y{}", types.size())));
    types.push_back(static_cast<int64_t>(dtype));
  }
  node.attributes = {{"model", std::move(model)}, {"output_types", std::move(types)}};
  for (Wire* output : graph.add_node(std::move(node)).outputs) graph.add_output(output->name, output);
  return graph;
}

const std::string* opaque_model_in(const Node& node) {
  const Node& inner = is_partition(node) ? NodeView(node).graph_attr("body").nodes().front() : node;
  return inner.def == &definition() ? std::get_if<std::string>(inner.attribute("model")) : nullptr;
}

}  // namespace twinrun
