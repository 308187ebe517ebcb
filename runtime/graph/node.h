// The parts of a graph.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/core/text.h"
#include "runtime/graph/precisions.h"
#include "runtime/graph/type.h"

namespace twinrun {

class Graph;
struct Node;
struct OpDef;

/// A value in a graph: an input, a constant, or the output of a node.
struct Wire {
  std::string name;  ///< The model's name for it. A rewrite keeps the name of a value that it computes another way.
  Type type;
  Node* producer = nullptr;
  /// One entry for each use. A list, since a constant may lose a hundred thousand readers one by one.
  std::list<Node*> consumers;
  int uses_as_output = 0;
  /// In a copy of a graph: the wire of the original whose value this one has. Null for one that a rewrite made up.
  const Wire* origin = nullptr;
  /// For a constant that a rewrite has widened: the type in which the model has rounded it.
  DType stored_as = DType::undefined;

  /// Stored in the graph. A node's output can have a known value too: see `Type::constant`.
  bool is_constant() const { return producer == nullptr && type.constant() != nullptr; }
  size_t use_count() const { return consumers.size() + uses_as_output; }
};

using Subgraph = std::shared_ptr<const Graph>;
using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                               std::vector<std::string>, Tensor, Subgraph, Type>;
using Attributes = std::vector<std::pair<std::string, Attribute>>;

/// A node of the model as it was loaded.
struct SourceNode {
  int id = 0;  ///< Unique in the model, subgraphs included.
  std::string name;
  std::string op;
};

struct Node {
  const OpDef* def = nullptr;
  int opset = 0;               ///< The version of the operator's domain that gives the node its meaning.
  std::vector<Wire*> inputs;   ///< Null where an optional one is left out.
  std::vector<Wire*> outputs;  ///< Likewise.
  Attributes attributes;
  /// The last inputs are not the operator's own, but outer values that its subgraphs read.
  /// Each of its subgraphs takes all of them, after its own inputs.
  int capture_count = 0;
  std::vector<SourceNode> sources;  ///< The loaded nodes that this one stands for; never empty.
  std::vector<int> rewrites;        ///< The numbers of the rewrite applications that led to it.

  /// Other than f32 where a rewrite has lowered the precision, at the user's wish.
  Arithmetic arithmetic = Arithmetic::f32;

  /// For its graph alone, which sets it when the node is added.
  struct Position {
    std::list<Node>::iterator node;
    std::vector<std::list<Node*>::iterator> uses;  ///< Among the consumers of each of its inputs.
  } position;

  std::string_view op() const;
  /// Whether this is the named operator of the standard or of Twinrun's own domain.
  bool is(std::string_view op_name) const;
  /// Null for one that is left out or past the end.
  Wire* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Wire* output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : nullptr; }
  const Attribute* attribute(std::string_view name) const;
  bool has_subgraphs() const;
  /// Such as "node 'probs' (Softmax)".
  std::string label() const;
};

/// Reads a node's attributes, and fails in its name. Reading one without a default requires it.
class NodeView {
 public:
  explicit NodeView(const Node& node) : node_(&node) {}

  const Node& node() const { return *node_; }
  int opset() const { return node_->opset; }

  bool has_attr(std::string_view name) const { return node_->attribute(name) != nullptr; }
  int64_t int_attr(std::string_view name) const;
  int64_t int_attr(std::string_view name, int64_t fallback) const;
  bool flag_attr(std::string_view name, bool fallback = false) const { return int_attr(name, fallback ? 1 : 0) != 0; }
  double float_attr(std::string_view name) const;
  /// ONNX stores float attributes in float32, so `fallback` is rounded to that too.
  double float_attr(std::string_view name, double fallback) const;
  const std::string& string_attr(std::string_view name) const;
  std::string string_attr(std::string_view name, std::string_view fallback) const;
  /// The position among `choices` of a string attribute, which defaults to the first of them.
  int choice_attr(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// An attribute that holds ONNX's number for an element type.
  DType dtype_attr(std::string_view name, DType fallback = DType::undefined) const;
  /// The lists are empty where the attribute is absent.
  const std::vector<int64_t>& ints_attr(std::string_view name) const;
  const std::vector<double>& floats_attr(std::string_view name) const;
  const std::vector<std::string>& strings_attr(std::string_view name) const;
  const Tensor& tensor_attr(std::string_view name) const;
  const Graph& graph_attr(std::string_view name) const;
  const Type& type_attr(std::string_view name) const;

  /// `axis` counted from the front, after a check that it lies in [-rank, rank).
  int axis(int64_t axis, int rank) const;
  /// The same for a list, which must not repeat an axis.
  std::vector<int> axes(const std::vector<int64_t>& axes, int rank) const;

  /// Throws a ModelError that starts with the node's label.
  template <class... Args>
  [[noreturn]] void fail(Format<Args...> format, const Args&... args) const {
    fail_with(message(format, args...));
  }
  [[noreturn]] void fail_with(const std::string& reason) const;

 private:
  template <class T>
  const T& required(std::string_view name, std::string_view kind) const;
  template <class T>
  const std::vector<T>& list(std::string_view name, std::string_view kind) const;

  const Node* node_;
};

/// For a `catch (...)` around a node's work: throws the error again, with the node's label in front if it lacks one.
[[noreturn]] void rethrow_at(const Node& node);

}  // namespace twinrun
