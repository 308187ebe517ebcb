#include "serializer/onnx/node_order.h"

#include <queue>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

void collect_free_names(const onnx::GraphProto& graph, std::set<std::string>& free) {
  std::unordered_set<std::string_view> own{""};
  for (const auto& input : graph.input()) own.insert(input.name());
  for (const auto& tensor : graph.initializer()) own.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) own.insert(tensor.values().name());
  for (const auto& node : graph.node()) own.insert(node.output().begin(), node.output().end());
  const auto read = [&](const std::string& name) {
    if (!own.contains(name)) free.insert(name);
  };
  for (const auto& node : graph.node()) {
    for (const std::string& name : node.input()) read(name);
    for (const std::string& name : captured_names(node)) read(name);
  }
  for (const auto& output : graph.output()) read(output.name());
}

}  // namespace

const std::string& display_name(const onnx::NodeProto& node) {
  if (!node.name().empty()) return node.name();
  for (const std::string& output : node.output()) {
    if (!output.empty()) return output;
  }
  return node.op_type();
}

std::vector<std::string> captured_names(const onnx::NodeProto& node) {
  std::set<std::string> names;
  for (const auto& attribute : node.attribute()) {
    if (attribute.has_g()) collect_free_names(attribute.g(), names);
  }
  return {names.begin(), names.end()};
}

std::vector<int> running_order(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
  std::unordered_map<std::string_view, int> writers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) {
      if (!name.empty() && !writers.emplace(name, i).second) {
        throw ModelError(message("the value '{}' is written twice, by the nodes '{}' and '{}'", name,
                                 display_name(nodes[writers[name]]), display_name(nodes[i])));
      }
    }
  }
  std::vector<std::vector<int>> readers(nodes.size());
  std::vector<int> waiting_for(nodes.size()), order;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < nodes.size(); ++i) {
    const auto depend_on = [&](const std::string& name) {
      if (const auto writer = writers.find(name); writer != writers.end()) {
        readers[writer->second].push_back(i);
        ++waiting_for[i];
      }
    };
    for (const std::string& name : nodes[i].input()) depend_on(name);
    for (const std::string& name : captured_names(nodes[i])) depend_on(name);
    if (waiting_for[i] == 0) ready.push(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (int reader : readers[order.back()]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < nodes.size(); ++i) {
    if (waiting_for[i] > 0)
      throw ModelError(message("the node '{}' depends on a cycle of nodes", display_name(nodes[i])));
  }
  return order;
}

}  // namespace twinrun
