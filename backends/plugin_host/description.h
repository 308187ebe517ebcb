// Nodes as the C ABI shows them.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "twinrun/plugin.h"

namespace twinrun::plugin_host {

/// Says why the node cannot cross the ABI, or nothing.
std::string obstacle_of(const Node& node);

/// A bit for each input of a node that is wanted in host memory.
using HostInputs = std::function<uint64_t(const Node&)>;

/// A node, or the body of a group. It refers to the node.
class Description {
 public:
  /// An input that is wanted on the host is a value of its own, even where the node has the same wire as another input
  /// too.
  explicit Description(const Node& node, const HostInputs& host_inputs = nullptr);
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  const TwinrunGraph& graph() const { return graph_; }
  /// The value of each of the node's inputs and outputs; -1 for one that is left out.
  const std::vector<int32_t>& inputs() const { return inputs_; }
  const std::vector<int32_t>& outputs() const { return outputs_; }
  /// By value.
  const std::map<int32_t, Tensor>& constants() const { return constants_; }
  bool is_for_host(int32_t value) const { return is_for_host_[value]; }

  /// Lets `to_onnx` work, until `end_export`.
  void allow_export(const OpRegistry& ops) { ops_ = &ops; }
  void end_export();

 private:
  int32_t value_of(const Wire* wire, bool for_host = false);
  void add_node(const Node& node, uint64_t host_inputs);
  TwinrunAttribute attribute_of(const std::string& name, const Attribute& attribute);
  /// An array that lasts as long as this description.
  template <class T>
  const T* keep(std::vector<T> items);
  static const char* to_onnx(const TwinrunGraph* graph, const void** bytes, size_t* size);

  const Node& node_;
  const OpRegistry* ops_ = nullptr;
  std::string exported_;
  std::map<std::pair<const Wire*, bool>, int32_t> positions_;
  std::vector<TwinrunTensor> values_;
  std::vector<bool> is_for_host_;
  std::vector<TwinrunNode> nodes_;
  std::vector<int32_t> inputs_, outputs_;
  std::map<int32_t, Tensor> constants_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::list<std::string> texts_;
  TwinrunGraph graph_{};
};

/// It refers to the tensor.
TwinrunTensor view_of(const Tensor& tensor, bool is_on_device = false);
/// With -1 for each size that is not known.
Shape sizes_of(const Dims& dims);

}  // namespace twinrun::plugin_host
