#include <unordered_map>
#include <unordered_set>

#include "runtime/graph/declared_shapes.h"
#include "runtime/graph/op_registry.h"
#include "serializer/onnx/attribute_proto.h"
#include "serializer/onnx/model_file.h"
#include "serializer/onnx/opset_choice.h"
#include "serializer/onnx/save.h"
#include "serializer/onnx/tensor_proto.h"
#include "serializer/onnx/type_proto.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

class UniqueNames {
 public:
  /// `wish` if it is free, and otherwise `wish` with a number.
  std::string claim(const std::string& wish) {
    std::string name = wish;
    while (name.empty() || !taken_.insert(name).second) name = message("{}_{}", wish, ++suffixes_[wish]);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

/// The names of one graph's wires. A subgraph's captures have those of the outer wires.
using WireNames = std::unordered_map<const Wire*, std::string>;

class GraphWriter {
 public:
  onnx::ModelProto write_model(const Graph& graph, OpsetChoice opsets) {
    onnx::ModelProto model;
    model.set_producer_name("twinrun");
    write_graph(graph, {}, "main", *model.mutable_graph());
    choose_opsets(written_, opsets, model);
    return model;
  }

 private:
  void write_graph(const Graph& graph, std::span<const std::string> captures, const std::string& name,
                   onnx::GraphProto& proto, const Node* holder = nullptr) {
    proto.set_name(name);
    WireNames names{{nullptr, ""}};
    const size_t own_inputs = graph.inputs().size() - captures.size();
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const Wire* input = graph.inputs()[i];
      names[input] = i < own_inputs ? values_.claim(input->name) : captures[i - own_inputs];
      if (i < own_inputs) declare(graph, names[input], input->type, *proto.add_input());
    }

    // The outputs choose their names first. One whose wire is no node's to name, or is named already, is a copy.
    std::vector<std::pair<const Wire*, std::string>> copies;
    std::unordered_set<const Wire*> returned;
    for (const auto& [wish, wire] : graph.outputs()) {
      const bool is_first = returned.insert(wire).second;
      const bool is_input_itself = is_first && !graph.is_subgraph() && names.contains(wire) && names[wire] == wish;
      const std::string output = is_input_itself ? wish : values_.claim(wish);
      if (is_first && wire->producer != nullptr) {
        names[wire] = output;
      } else if (!is_input_itself) {
        copies.emplace_back(wire, output);
      }
      const Type type = holder != nullptr ? with_declared_sizes(*holder, proto.output_size(), wire->type) : wire->type;
      declare(graph, output, type, *proto.add_output());
    }

    for (const Node& node : graph.nodes()) write_node(node, names, proto);
    for (const auto& [wire, output] : copies) {
      onnx::NodeProto& copy = *proto.add_node();
      copy.set_op_type("Identity");
      copy.add_input(name_of_wire(wire, "constant", names, proto));
      copy.add_output(output);
    }
  }

  /// ONNX lets only a subgraph leave its types open.
  static void declare(const Graph& graph, const std::string& name, const Type& type, onnx::ValueInfoProto& proto) {
    proto.set_name(name);
    onnx::TypeProto written = write_type(type);
    if (written.value_case() != onnx::TypeProto::VALUE_NOT_SET) {
      *proto.mutable_type() = std::move(written);
    } else if (!graph.is_subgraph()) {
      throw ModelError(message("too little is known of the type of '{}' to save it: {}", name, type));
    }
  }

  /// A constant becomes an initializer when it is first named.
  const std::string& name_of_wire(const Wire* wire, const std::string& fallback, WireNames& names,
                                  onnx::GraphProto& graph) {
    const auto [entry, is_new] = names.try_emplace(wire);
    if (!is_new) return entry->second;
    entry->second = values_.claim(wire->name.empty() ? fallback : wire->name);
    if (wire->is_constant()) {
      onnx::TensorProto& initializer = *graph.add_initializer();
      initializer.set_name(entry->second);
      write_tensor(*wire->type.constant(), initializer);
    }
    return entry->second;
  }

  void write_node(const Node& node, WireNames& names, onnx::GraphProto& graph) {
    onnx::NodeProto& proto = *graph.add_node();
    proto.set_name(nodes_.claim(node.sources.front().name));
    proto.set_op_type(node.op());
    if (!node.def->domain.empty()) proto.set_domain(node.def->domain);
    std::vector<std::string> captures;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_own = i + node.capture_count < node.inputs.size();
      (is_own ? *proto.add_input() : captures.emplace_back()) =
          name_of_wire(node.inputs[i], proto.name() + "_constant", names, graph);
    }
    // The standard wants a Loop's trip count and condition named even where they are left out.
    while (node.is("Loop") && proto.input_size() < 2) proto.add_input();
    for (const Wire* output : node.outputs) proto.add_output(name_of_wire(output, proto.name() + "_out", names, graph));
    for (const auto& [name, value] : node.attributes) {
      if (name == kDeclaredShapes) continue;
      onnx::AttributeProto& attribute = *proto.add_attribute();
      if (const auto* body = std::get_if<Subgraph>(&value)) {
        attribute.set_name(name);
        attribute.set_type(onnx::AttributeProto::GRAPH);
        write_graph(**body, captures, name, *attribute.mutable_g(), &node);
      } else {
        write_attribute(name, value, attribute);
      }
    }
    written_.push_back({&node, &proto});
  }

  UniqueNames values_;
  UniqueNames nodes_;
  std::vector<WrittenNode> written_;
};

}  // namespace

void save_graph(const Graph& graph, const std::filesystem::path& file, size_t external_above, OpsetChoice opsets,
                const ModelFiles& sources) {
  write_model_file(GraphWriter().write_model(graph, opsets), file, external_above, sources);
}

std::string serialize_graph(const Graph& graph) {
  const onnx::ModelProto model = GraphWriter().write_model(graph, OpsetChoice::as_loaded);
  if (model.ByteSizeLong() > kLargestMessage) throw ModelError("it is over protobuf's limit of 2 GiB");
  return model.SerializeAsString();
}

}  // namespace twinrun
