#include "backends/plugin_host/description.h"

#include <algorithm>

#include "runtime/core/threads.h"
#include "runtime/execution/device.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/opaque_model.h"
#include "runtime/graph/partition.h"
#include "serializer/onnx/save.h"

namespace twinrun::plugin_host {

std::string obstacle_of(const Node& node) {
  for (const std::vector<Wire*>* wires : {&node.inputs, &node.outputs}) {
    for (const Wire* wire : *wires) {
      if (wire != nullptr &&
          (!wire->type.is_tensor() || wire->type.dtype == DType::undefined || wire->type.dtype == DType::string))
        return message("plug-ins take only tensors of numbers, and '{}' is {}", wire->name, wire->type);
    }
  }
  return {};
}

TwinrunTensor view_of(const Tensor& tensor, bool is_on_device) {
  return {static_cast<int32_t>(tensor.dtype()), tensor.rank(), tensor.shape().data(),
          is_on_device ? handle_of(tensor) : const_cast<void*>(tensor.data())};
}

Shape sizes_of(const Dims& dims) {
  Shape sizes;
  for (const Dim& dim : dims) sizes.push_back(dim.is_number() ? dim.number() : -1);
  return sizes;
}

Description::Description(const Node& node, const HostInputs& host_inputs) : node_(node) {
  if (is_group(node)) {
    const Graph& body = NodeView(node).graph_attr("body");
    for (const Node& member : body.nodes()) add_node(member, host_inputs ? host_inputs(member) : 0);
    for (const Wire* input : body.inputs()) inputs_.push_back(value_of(input, positions_.contains({input, true})));
    for (const GraphOutput& output : body.outputs()) outputs_.push_back(value_of(output.wire));
  } else {
    add_node(node, host_inputs ? host_inputs(node) : 0);
    inputs_.assign(nodes_[0].inputs, nodes_[0].inputs + nodes_[0].input_count);
    outputs_.assign(nodes_[0].outputs, nodes_[0].outputs + nodes_[0].output_count);
  }
  const auto listed = [&](const std::vector<int32_t>& values, size_t& count) {
    std::vector<int32_t> list;
    std::vector<bool> is_listed(values_.size());
    for (const int32_t value : values) {
      if (value < 0 || constants_.contains(value) || is_listed[value]) continue;
      is_listed[list.emplace_back(value)] = true;
    }
    count = list.size();
    return keep(std::move(list));
  };
  graph_ = {.nodes = nodes_.data(),
            .node_count = nodes_.size(),
            .values = values_.data(),
            .value_count = values_.size(),
            .threads = thread_count(),
            .to_onnx = to_onnx,
            .runtime = this};
  graph_.inputs = listed(inputs_, graph_.input_count);
  graph_.outputs = listed(outputs_, graph_.output_count);
}

template <class T>
const T* Description::keep(std::vector<T> items) {
  const auto kept = std::make_shared<const std::vector<T>>(std::move(items));
  kept_.push_back(kept);
  return kept->empty() ? nullptr : kept->data();
}

int32_t Description::value_of(const Wire* wire, bool for_host) {
  if (wire == nullptr) return -1;
  const auto [entry, is_new] = positions_.try_emplace({wire, for_host}, static_cast<int32_t>(values_.size()));
  if (!is_new) return entry->second;
  const Type& type = wire->type;
  is_for_host_.push_back(for_host);
  const bool is_constant = type.constant() != nullptr && wire->producer != &node_;
  values_.push_back(is_constant ? view_of(constants_[entry->second] = *type.constant())
                                : TwinrunTensor{static_cast<int32_t>(type.dtype), type.rank(),
                                                keep(sizes_of(type.dims.value_or(Dims{})))});
  return entry->second;
}

void Description::add_node(const Node& node, uint64_t host_inputs) {
  std::vector<int32_t> inputs, outputs;
  std::vector<TwinrunAttribute> attributes;
  inputs.reserve(node.inputs.size());
  outputs.reserve(node.outputs.size());
  attributes.reserve(node.attributes.size());
  for (size_t i = 0; i < node.inputs.size(); ++i)
    inputs.push_back(value_of(node.inputs[i], i < 64 && (host_inputs >> i & 1) != 0));
  for (const Wire* wire : node.outputs) outputs.push_back(value_of(wire));
  for (const auto& [name, attribute] : node.attributes) attributes.push_back(attribute_of(name, attribute));
  nodes_.push_back({.name = node.sources.front().name.c_str(),
                    .domain = texts_.emplace_back(node.def->domain).c_str(),
                    .op = texts_.emplace_back(node.op()).c_str(),
                    .opset = node.opset,
                    .inputs = keep(std::move(inputs)),
                    .outputs = keep(std::move(outputs)),
                    .input_count = node.inputs.size(),
                    .output_count = node.outputs.size(),
                    .attributes = keep(std::move(attributes)),
                    .attribute_count = node.attributes.size()});
}

TwinrunAttribute Description::attribute_of(const std::string& name, const Attribute& attribute) {
  TwinrunAttribute shown{.name = name.c_str()};
  const auto show = [&]<class T>(std::span<const T> values) {
    if (values.empty()) return;
    if constexpr (std::is_same_v<T, int64_t>) {
      shown.ints = values.data();
    } else if constexpr (std::is_same_v<T, double>) {
      shown.floats = values.data();
    } else if constexpr (std::is_same_v<T, std::string>) {
      std::vector<const char*> texts(values.size());
      std::ranges::transform(values, texts.begin(), [](const std::string& text) { return text.c_str(); });
      shown.strings = keep(std::move(texts));
    } else if constexpr (std::is_same_v<T, Tensor>) {
      if (values[0].dtype() == DType::string) return;
      shown.tensor = keep(std::vector{view_of(values[0])});
    } else {
      return;
    }
    shown.count = values.size();
  };
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
          show(std::span(value));
        } else {
          show(std::span(&value, 1));
        }
      },
      attribute);
  return shown;
}

const char* Description::to_onnx(const TwinrunGraph* graph, const void** bytes, size_t* size) {
  Description& self = *static_cast<Description*>(graph->runtime);
  if (self.ops_ == nullptr) return "to_onnx works only inside offer and compile";
  try {
    const Node* node = &self.node_;
    if (const std::string* model = opaque_model_in(*node)) {
      self.exported_ = *model;
    } else if (is_group(*node)) {
      self.exported_ = serialize_graph(NodeView(*node).graph_attr("body"));
    } else {
      self.exported_ = serialize_graph(excerpt_of({&node, 1}, *self.ops_).graph);
    }
  } catch (const std::exception& error) {
    return (self.exported_ = error.what()).c_str();
  }
  *bytes = self.exported_.data();
  *size = self.exported_.size();
  return nullptr;
}

void Description::end_export() {
  ops_ = nullptr;
  std::string().swap(exported_);
}

}  // namespace twinrun::plugin_host
