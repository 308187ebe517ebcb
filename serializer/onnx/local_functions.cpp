#include "serializer/onnx/local_functions.h"

#include <algorithm>

#include "runtime/graph/graph_limits.h"
#include "serializer/onnx/node_order.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr int kMostNesting = 100;

void add_prefix(std::string& name, const std::string& prefix) {
  if (!name.empty()) name.insert(0, prefix);
}

/// For the nodes, inputs and outputs of a function or a graph.
template <class Body>
void add_prefix_within(Body& body, const std::string& prefix) {
  for (onnx::NodeProto& node : *body.mutable_node()) {
    add_prefix(*node.mutable_name(), prefix);
    for (auto* names : {node.mutable_input(), node.mutable_output()}) {
      for (std::string& name : *names) add_prefix(name, prefix);
    }
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) add_prefix_within(*attribute.mutable_g(), prefix);
    }
  }
  if constexpr (std::is_same_v<Body, onnx::GraphProto>) {
    for (auto* ports : {body.mutable_input(), body.mutable_output()}) {
      for (auto& port : *ports) add_prefix(*port.mutable_name(), prefix);
    }
    for (auto& tensor : *body.mutable_initializer()) add_prefix(*tensor.mutable_name(), prefix);
    for (auto& sparse : *body.mutable_sparse_initializer())
      add_prefix(*sparse.mutable_values()->mutable_name(), prefix);
  } else {
    for (auto* names : {body.mutable_input(), body.mutable_output()}) {
      for (std::string& name : *names) add_prefix(name, prefix);
    }
  }
}

}  // namespace

onnx::FunctionProto LocalFunction::body_for(const onnx::NodeProto& call, const std::string& prefix) const {
  if (call.input_size() > proto->input_size() || call.output_size() > proto->output_size()) {
    throw ModelError(message("the node '{}' has {} inputs and {} outputs, but the function {} has {} and {}",
                             display_name(call), call.input_size(), call.output_size(), proto->name(),
                             proto->input_size(), proto->output_size()));
  }
  AttributeMap attributes;
  for (const auto& fallback : proto->attribute_proto()) attributes[fallback.name()] = &fallback;
  for (const auto& given : call.attribute()) attributes[given.name()] = &given;
  onnx::FunctionProto body = *proto;
  add_prefix_within(body, prefix);
  bind_attributes(*body.mutable_node(), attributes);
  return body;
}

LocalFunctions::LocalFunctions(const onnx::ModelProto& model, const Opsets& opsets, const OpRegistry& ops) : ops_(ops) {
  for (const onnx::FunctionProto& proto : model.functions()) {
    LocalFunction function{&proto, read_opsets(proto.opset_import())};
    function.opsets.insert(opsets.begin(), opsets.end());
    const decltype(functions_)::key_type key{plain_domain(proto.domain()), proto.name(), proto.overload()};
    if (!functions_.emplace(key, std::move(function)).second) {
      throw ModelError(message("it defines the function {} twice", proto.name()));
    }
  }
  measure(model.graph().node(), opsets, 0);
}

const LocalFunction* LocalFunctions::find(const onnx::NodeProto& node, const Opsets& opsets) const {
  const std::string_view domain = plain_domain(node.domain());
  const auto found = functions_.find({domain, node.op_type(), node.overload()});
  if (found == functions_.end()) return nullptr;
  const auto opset = opsets.find(domain);
  return opset != opsets.end() && ops_.find(domain, node.op_type(), opset->second) != nullptr ? nullptr
                                                                                              : &found->second;
}

std::vector<const LocalFunction*> LocalFunctions::called() const {
  std::vector<const LocalFunction*> functions;
  functions.reserve(extents_.size());
  for (const auto& [function, extent] : extents_) functions.push_back(function);
  return functions;
}

LocalFunctions::Extent LocalFunctions::measure(const NodeProtos& nodes, const Opsets& opsets, int depth) {
  if (nodes.size() > kMostNodes)
    throw ModelError(message("it has {} nodes; the limit is {}", nodes.size(), kMostNodes));
  Extent whole{nodes.size()};
  const auto include = [&](const Extent& part) {
    whole = {whole.nodes + part.nodes, std::max(whole.depth, part.depth + 1)};
    if (whole.nodes > kMostNodes)
      throw ModelError(message("with its subgraphs and functions, it would expand to over {} nodes", kMostNodes));
  };
  for (const onnx::NodeProto& node : nodes) {
    if (depth + whole.depth > kMostNesting) break;
    if (const LocalFunction* function = find(node, opsets)) include(measure(*function, depth + 1));
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) include(measure(attribute.g().node(), opsets, depth + 1));
    }
  }
  if (depth + whole.depth > kMostNesting)
    throw ModelError(message("its subgraphs and functions nest over {} deep", kMostNesting));
  return whole;
}

LocalFunctions::Extent LocalFunctions::measure(const LocalFunction& function, int depth) {
  const auto [entry, is_new] = extents_.try_emplace(&function);
  if (is_new) {
    // A graph in a default may call functions too, so the defaults count as one more node.
    NodeProtos nodes = function.proto->node();
    *nodes.Add()->mutable_attribute() = function.proto->attribute_proto();
    entry->second = measure(nodes, function.opsets, depth);
  }
  if (!entry->second) throw ModelError(message("the function {} calls itself", function.proto->name()));
  return *entry->second;
}

}  // namespace twinrun
