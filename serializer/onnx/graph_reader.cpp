#include "serializer/onnx/graph_reader.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "runtime/graph/declared_shapes.h"
#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"
#include "serializer/onnx/attribute_proto.h"
#include "serializer/onnx/local_functions.h"
#include "serializer/onnx/node_order.h"
#include "serializer/onnx/tensor_proto.h"
#include "serializer/onnx/type_proto.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The names that the nodes of one graph, or of one function body, can see.
struct Scope {
  Graph& graph;
  const Opsets& opsets;
  std::unordered_map<std::string, Wire*> wires;
  /// In a function body: the node that it stands for, and the scope of that node, which graph attributes may read.
  const SourceNode* source = nullptr;
  const Scope* caller = nullptr;

  Wire* find(const std::string& name, std::string_view reader) const {
    if (name.empty()) return nullptr;
    if (const auto found = wires.find(name); found != wires.end()) return found->second;
    if (caller != nullptr) return caller->find(name, reader);
    throw ModelError(message("'{}' reads '{}', which is no input, initializer or output of a node", reader, name));
  }
};

void list_unknown_operators(const NodeProtos& nodes, const Opsets& opsets, const OpRegistry& ops,
                            const LocalFunctions& functions, std::set<std::string>& unknown) {
  for (const onnx::NodeProto& node : nodes) {
    for (const auto& attribute : node.attribute()) {
      list_unknown_operators(attribute.g().node(), opsets, ops, functions, unknown);
    }
    if (functions.find(node, opsets) != nullptr) continue;
    const std::string_view domain = plain_domain(node.domain());
    if (node.op_type().empty()) throw ModelError(message("the node '{}' names no operator", display_name(node)));
    const std::string name = domain.empty() ? node.op_type() : message("{}::{}", domain, node.op_type());
    const auto opset = opsets.find(domain);
    if (domain == "com.microsoft.nchwc") {
      throw ModelError(
          "ONNX Runtime has optimized it for one processor's vector width, which the file does not state; use the "
          "original, or save it at the level ORT_ENABLE_EXTENDED");
    }
    // Kernels rely on the conditions under which rewrites make Twinrun's own operators, so a file may not name one.
    if (domain == kTwinrunDomain || opset == opsets.end() ||
        ops.find(domain, node.op_type(), kNewestOpset) == nullptr) {
      unknown.insert(name);
    } else if (ops.find(domain, node.op_type(), opset->second) == nullptr) {
      unknown.insert(message("{} at opset {}", name, opset->second));
    }
  }
}

/// As in ONNX Runtime, a domain that the file does not import has its newest version.
Opsets with_missing_domains(Opsets imported, const OpRegistry& ops) {
  Opsets newest;
  for (const OpDef* def : ops.all()) {
    int& version = newest[std::string(def->domain)];
    version = std::max(version, def->since);
  }
  imported.merge(newest_opsets());
  imported.merge(newest);
  return imported;
}

/// Inference is trusted over a declaration, which adds only what inference could not tell.
Port output_port(const onnx::ValueInfoProto& declared, const Type& inferred) {
  Type type = read_type(declared.type());
  if (type.kind == Value::Kind::none) type.kind = inferred.kind;
  if (inferred.dtype != DType::undefined) type.dtype = inferred.dtype;
  if (inferred.dims && inferred.rank() != type.rank()) type.dims = inferred.dims;
  for (int axis = 0; axis < inferred.rank(); ++axis) {
    const Dim& dim = (*inferred.dims)[axis];
    if (dim.is_number() || !dim.name().empty()) (*type.dims)[axis] = dim;
  }
  return to_port(declared.name(), type);
}

/// The type of a subgraph's input. `argument` is what its node passes for it, whole or in parts, or null.
Type formal_type(const onnx::TypeProto& declared, const Wire* argument) {
  Type type = read_type(declared);
  // Loop-carried values often outgrow the sizes that an exporter saw.
  if (type.dims) type.dims = unknown_dims(type.rank());
  if (argument == nullptr) return type;
  if (type.kind == Value::Kind::none && argument->type.is_tensor()) type.kind = Value::Kind::tensor;
  if (type.kind == Value::Kind::tensor && type.dtype == DType::undefined) type.dtype = argument->type.dtype;
  return type;
}

class GraphReader {
 public:
  GraphReader(const ExternalData& external, const OpRegistry& ops, const LocalFunctions& functions)
      : external_(external), ops_(ops), functions_(functions) {}

  LoadedModel read_model(onnx::GraphProto& proto, const Opsets& opsets, const LoadOptions& options) {
    require_known_operators(proto.node(), opsets, functions_.called());
    LoadedModel model{Graph(ops_)};
    Scope scope{model.graph, opsets};
    read_initializers(proto, scope);
    for (const auto& input : proto.input()) {
      if (scope.wires.contains(input.name())) model.stored_inputs.push_back(input.name());
    }
    for (const std::string& name : options.overridden_initializers) {
      const bool is_input = std::ranges::any_of(proto.input(), [&](const auto& input) { return input.name() == name; });
      if (is_input && scope.wires.erase(name) > 0) model.overridden_inputs.push_back(name);
    }
    std::map<std::string, Dim> symbols;
    const auto symbol = [&](const std::string& name) {
      return options.independent_dims ? Dim::symbol() : symbols.try_emplace(name, Dim::symbol(name)).first->second;
    };
    for (const auto& input : proto.input()) {
      if (scope.wires.contains(input.name())) continue;
      const Type type = read_type(input.type(), symbol);
      scope.wires[input.name()] = model.graph.add_input(input.name(), type);
      model.inputs.push_back(to_port(input.name(), type));
    }
    read_body(proto, scope);
    for (int i = 0; i < proto.output_size(); ++i) {
      model.outputs.push_back(output_port(proto.output(i), model.graph.outputs()[i].wire->type));
    }
    return model;
  }

  std::vector<Wire*> inline_standard_body(Graph& graph, Node node, const Opsets& opsets) {
    onnx::NodeProto proto;
    proto.set_op_type(node.op());
    proto.set_domain(node.def->domain);
    for (const Wire* input : node.inputs) proto.add_input(input != nullptr ? "given" : "");
    for (const Wire* output : node.outputs) proto.add_output(output->name);
    for (const auto& [name, value] : std::exchange(node.attributes, {}))
      write_attribute(name, value, *proto.add_attribute());
    node.opset = opsets.find(node.def->domain)->second;
    return read_standard_body(proto, std::move(node), Scope{graph, opsets});
  }

 private:
  void require_known_operators(const NodeProtos& nodes, const Opsets& opsets,
                               const std::vector<const LocalFunction*>& called = {}) const {
    std::set<std::string> unknown;
    list_unknown_operators(nodes, opsets, ops_, functions_, unknown);
    for (const LocalFunction* function : called) {
      list_unknown_operators(function->proto->node(), function->opsets, ops_, functions_, unknown);
    }
    if (!unknown.empty()) throw ModelError(message("it uses operators that Twinrun does not have: {}", join(unknown)));
  }

  void read_initializers(onnx::GraphProto& proto, Scope& scope) const {
    for (auto& tensor : *proto.mutable_initializer()) {
      scope.wires[tensor.name()] = scope.graph.add_constant(tensor.name(), take_tensor(tensor, external_));
    }
    for (auto& sparse : *proto.mutable_sparse_initializer()) {
      const std::string name = sparse.values().name();
      scope.wires[name] = scope.graph.add_constant(name, take_tensor(sparse, external_));
    }
  }

  void read_body(onnx::GraphProto& proto, Scope& scope) {
    read_nodes(*proto.mutable_node(), scope);
    for (const auto& output : proto.output()) {
      Wire* wire = scope.find(output.name(), "the list of outputs");
      if (wire == nullptr) throw ModelError("one of its outputs has no name");
      scope.graph.add_output(output.name(), wire);
    }
  }

  void read_nodes(NodeProtos& nodes, Scope& scope) {
    for (int position : running_order(nodes)) {
      onnx::NodeProto& proto = nodes[position];
      const std::vector<Wire*> outputs = read_node(proto, scope);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const std::string& name = proto.output(static_cast<int>(i));
        if (outputs[i] != nullptr && !scope.wires.emplace(name, outputs[i]).second) {
          throw ModelError(
              message("the node '{}' writes '{}', which is an input or initializer", display_name(proto), name));
        }
      }
    }
  }

  std::vector<Wire*> read_node(onnx::NodeProto& proto, Scope& scope) {
    if (const LocalFunction* function = functions_.find(proto, scope.opsets)) return read_call(proto, *function, scope);
    Node node;
    const std::string_view domain = plain_domain(proto.domain());
    node.opset = scope.opsets.find(domain)->second;
    node.def = ops_.find(domain, proto.op_type(), node.opset);
    node.sources = {scope.source != nullptr ? *scope.source
                                            : SourceNode{source_count_++, display_name(proto), proto.op_type()}};
    for (const std::string& name : proto.input()) node.inputs.push_back(scope.find(name, display_name(proto)));
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(name.empty() ? nullptr : scope.graph.add_wire(scope.source != nullptr ? "" : name));
    }
    for (auto* wires : {&node.inputs, &node.outputs}) {
      while (!wires->empty() && wires->back() == nullptr) wires->pop_back();
    }
    if (node.outputs.empty()) return {};
    // ONNX leaves such names to the tools' own notes.
    auto& attributes = *proto.mutable_attribute();
    const auto is_note = [](const onnx::AttributeProto& attribute) { return attribute.name().starts_with("__"); };
    attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_note), attributes.end());
    if (node.def->standard_body) return read_standard_body(proto, std::move(node), scope);

    // Outer constants are copied into the subgraphs. Every other outer value becomes an input of the node.
    const std::vector<std::string> captured = captured_names(proto);
    std::vector<Wire*> arguments = node.inputs;
    arguments.resize(proto.input_size());
    for (const std::string& name : captured) {
      Wire* outer = scope.find(name, display_name(proto));
      if (outer == nullptr) NodeView(node).fail("its subgraph reads '{}', which is left out", name);
      if (outer->type.constant() != nullptr) continue;
      node.inputs.push_back(outer);
      ++node.capture_count;
    }
    std::vector<Type> declared;
    for (auto& attribute : *proto.mutable_attribute()) {
      for (const auto& output : attribute.g().output()) {
        if (node.is("Loop")) declared.push_back(read_type(output.type()));
      }
      const auto read_graph = node.is("Loop") ? &GraphReader::read_loop_body : &GraphReader::read_subgraph;
      node.attributes.emplace_back(
          attribute.name(), attribute.has_g() ? (this->*read_graph)(*attribute.mutable_g(), arguments, captured, scope)
                                              : read_attribute(attribute, node));
    }
    if (node.is("Loop")) keep_declared_shapes(node, declared);
    return add_or_expand(scope.graph, std::move(node));
  }

  Attribute read_attribute(onnx::AttributeProto& proto, const Node& node) const {
    // The oldest files do not say which field is meant, so the fields decide where they can.
    using Kind = onnx::AttributeProto;
    if (proto.type() == Kind::INTS || proto.ints_size() > 0)
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    if (proto.type() == Kind::FLOATS || proto.floats_size() > 0)
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    if (proto.type() == Kind::STRINGS || proto.strings_size() > 0)
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    if (proto.has_t()) return take_tensor(*proto.mutable_t(), external_);
    if (proto.has_sparse_tensor()) return take_tensor(*proto.mutable_sparse_tensor(), external_);
    if (proto.has_tp()) return read_type(proto.tp());
    if (proto.type() == Kind::INT || proto.has_i()) return proto.i();
    if (proto.type() == Kind::FLOAT || proto.has_f()) return double{proto.f()};
    if (proto.type() == Kind::STRING || proto.has_s()) return proto.s();
    NodeView(node).fail("the attribute '{}' has no value of a kind that any operator takes", proto.name());
  }

  /// Exporters declare ranks that a carried value does not have at first, or does not keep. Those are forgotten.
  Attribute read_loop_body(onnx::GraphProto& proto, const std::vector<Wire*>& arguments,
                           const std::vector<std::string>& captured, const Scope& outer) {
    constexpr int kFirstCarried = 2;
    const auto forgets_rank = [&](int input, const Wire* value) {
      onnx::TypeProto& declared = *proto.mutable_input(input)->mutable_type();
      // Where the rank cannot be told, the declaration is trusted for the kernels' sake. A flag needs no fast kernel.
      if (value == nullptr || !declared.tensor_type().has_shape() ||
          declared.tensor_type().shape().dim_size() == value->type.rank() ||
          (!value->type.dims && value->type.dtype != DType::boolean))
        return false;
      declared.mutable_tensor_type()->clear_shape();
      return true;
    };
    const int inputs = std::min(proto.input_size(), static_cast<int>(arguments.size()));
    for (int i = kFirstCarried; i < inputs; ++i) forgets_rank(i, arguments[i]);
    // Each level of nesting could double the readings.
    constexpr int kDeepestReadTwice = 2;
    if (tentative_depth_ >= kDeepestReadTwice) return read_subgraph(proto, arguments, captured, outer);
    // Reading takes the weights out, so the first reading gets a copy.
    ++tentative_depth_;
    onnx::GraphProto copy = proto;
    const int first_source = source_count_;
    Attribute body = read_subgraph(copy, arguments, captured, outer);
    const std::vector<GraphOutput>& results = std::get<Subgraph>(body)->outputs();
    bool has_changed = false;
    for (int i = kFirstCarried; i < inputs && i <= std::ssize(results); ++i)
      has_changed = forgets_rank(i, results[i - 1].wire) || has_changed;
    if (has_changed) {
      source_count_ = first_source;
      body = read_subgraph(proto, arguments, captured, outer);
    }
    --tentative_depth_;
    return body;
  }

  Attribute read_subgraph(onnx::GraphProto& proto, const std::vector<Wire*>& arguments,
                          const std::vector<std::string>& captured, const Scope& outer) {
    Graph graph(ops_, /*is_subgraph=*/true);
    Scope scope{graph, outer.opsets, {}, outer.source};
    read_initializers(proto, scope);
    std::vector<const onnx::ValueInfoProto*> formals;
    for (const auto& input : proto.input()) {
      if (!scope.wires.contains(input.name())) formals.push_back(&input);
    }
    // In every operator that has a body, the last inputs of the two correspond.
    int64_t position = std::ssize(arguments) - std::ssize(formals);
    for (const onnx::ValueInfoProto* formal : formals) {
      const Wire* argument = position >= 0 ? arguments[position] : nullptr;
      scope.wires[formal->name()] = graph.add_input(formal->name(), formal_type(formal->type(), argument));
      ++position;
    }
    std::unordered_map<std::string, Wire*> outer_wires;
    for (const std::string& name : captured) {
      const Type& type = outer.find(name, proto.name())->type;
      outer_wires[name] =
          type.constant() != nullptr ? graph.add_constant(name, *type.constant()) : graph.add_input(name, type);
    }
    const Scope captures{graph, outer.opsets, std::move(outer_wires)};
    scope.caller = &captures;
    read_body(proto, scope);
    return std::make_shared<const Graph>(std::move(graph));
  }

  std::vector<Wire*> read_standard_body(const onnx::NodeProto& proto, Node node, const Scope& caller) {
    for (const auto& attribute : proto.attribute()) node.attributes.emplace_back(attribute.name(), Attribute{});
    check_signature(node);
    try {
      onnx::FunctionProto body = standard_body(proto, node.opset, node.inputs);
      Opsets opsets = read_opsets(body.opset_import());
      opsets.insert(caller.opsets.begin(), caller.opsets.end());
      require_known_operators(body.node(), opsets);
      Scope scope{caller.graph, opsets, {}, &node.sources.front(), &caller};
      for (int i = 0; i < body.input_size(); ++i) scope.wires[body.input(i)] = node.input(i);
      read_nodes(*body.mutable_node(), scope);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] == nullptr) continue;
        if (std::cmp_greater_equal(i, body.output_size())) NodeView(node).fail("it has no output {}", i);
        Wire* result = scope.find(body.output(static_cast<int>(i)), proto.op_type());
        if (result->name.empty()) result->name = node.outputs[i]->name;
        node.outputs[i] = result;
      }
      return node.outputs;
    } catch (...) {
      rethrow_at(node);
    }
  }

  /// Unlike those of a standard body, the nodes of a model's own function are source nodes themselves.
  std::vector<Wire*> read_call(const onnx::NodeProto& call, const LocalFunction& function, const Scope& caller) {
    const std::string& name = display_name(call);
    onnx::FunctionProto body = function.body_for(call, name + "/");
    // A graph that is passed as an attribute has not been checked against the function's opsets.
    require_known_operators(body.node(), function.opsets);
    Scope scope{caller.graph, function.opsets, {}, caller.source, &caller};
    for (int i = 0; i < body.input_size(); ++i) {
      scope.wires[body.input(i)] = i < call.input_size() ? caller.find(call.input(i), name) : nullptr;
    }
    read_nodes(*body.mutable_node(), scope);
    std::vector<Wire*> results(call.output_size());
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty()) continue;
      results[i] = scope.find(body.output(i), name);
      if (results[i] != nullptr && results[i]->name == body.output(i)) results[i]->name = call.output(i);
    }
    return results;
  }

  const ExternalData& external_;
  const OpRegistry& ops_;
  const LocalFunctions& functions_;
  int source_count_ = 0, tentative_depth_ = 0;
};

}  // namespace

std::vector<Wire*> add_standard_body(Graph& graph, Node node) {
  const Opsets opsets = newest_opsets();
  const onnx::ModelProto no_model;
  const LocalFunctions no_functions(no_model, opsets, graph.ops());
  return GraphReader({}, graph.ops(), no_functions).inline_standard_body(graph, std::move(node), opsets);
}

LoadedModel read_graph(onnx::ModelProto& proto, const ExternalData& external, const OpRegistry& ops,
                       const LoadOptions& options) {
  const Opsets opsets = with_missing_domains(read_opsets(proto.opset_import()), ops);
  const LocalFunctions functions(proto, opsets, ops);
  return GraphReader(external, ops, functions).read_model(*proto.mutable_graph(), opsets, options);
}

}  // namespace twinrun
