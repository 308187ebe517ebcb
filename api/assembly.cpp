#include "api/assembly.h"

#include "api/impl.h"
#include "api/registry.h"
#include "runtime/core/forks.h"
#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"
#include "serializer/onnx/signature.h"
#include "twinrun/error.h"

namespace twinrun {

const OpDef& find_operator(std::string_view name) {
  const size_t colons = name.find("::");
  const bool standard = colons == std::string_view::npos;
  const std::string_view domain = standard ? "" : name.substr(0, colons), op = name.substr(standard ? 0 : colons + 2);
  if (const OpDef* def = operators().find(domain, op, kNewestOpset)) return *def;
  for (const OpDef* similar : operators().all()) {
    if (lowercase(similar->name) != lowercase(op)) continue;
    throw UsageError(message("there is no operator '{}'; did you mean {}{}{}?", name, similar->domain,
                             similar->domain.empty() ? "" : "::", similar->name));
  }
  throw UsageError(message("there is no operator '{}'", name));
}

std::vector<Wire*> add_operator(Graph& graph, const OpDef& def, std::vector<Wire*> inputs, size_t output_count,
                                const AttributeValues& attributes, const SourceNode& source) {
  const ForkHold hold;
  Node node{.def = &def, .opset = kNewestOpset, .inputs = std::move(inputs), .sources = {source}};
  while (!node.inputs.empty() && node.inputs.back() == nullptr) node.inputs.pop_back();
  for (size_t i = 0; i < output_count; ++i)
    node.outputs.push_back(graph.add_wire(message("{}_{}_{}", def.name, source.id, i)));
  for (const auto& [name, value] : attributes) {
    const auto widened = [](const auto& content) { return Attribute(content); };
    node.attributes.emplace_back(name, as_stored(def, name, std::visit(widened, value.content())));
  }
  return def.standard_body ? add_standard_body(graph, std::move(node)) : add_or_expand(graph, std::move(node));
}

Model make_model(Graph graph) {
  graph.remove_unused_nodes();
  LoadedModel model{std::move(graph)};
  for (const Wire* input : model.graph.inputs()) model.inputs.push_back(to_port(input->name, input->type));
  for (const GraphOutput& output : model.graph.outputs())
    model.outputs.push_back(to_port(output.name, output.wire->type));
  return model_of(std::move(model));
}

}  // namespace twinrun
