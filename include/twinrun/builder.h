// Builds a model in code: `relu(matmul(x, w) + b)`.
#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "twinrun/attribute.h"
#include "twinrun/session.h"

#pragma GCC visibility push(default)
namespace twinrun {

class Operand;

/// Where in the caller's source something was written. A binding for another language gives its own.
struct Place {
  using Here = std::source_location;
  Place(Here here) : file(here.file_name()), line(here.line()) {}
  Place(std::string_view file, uint32_t line) : file(file), line(line) {}

  std::string_view file;
  uint32_t line;
};

/// A value in a graph that is being built. It keeps that graph alive.
class Expr {
 public:
  DType dtype() const;
  /// Absent when even the rank depends on the data.
  std::optional<std::vector<Dimension>> shape() const;

  /// Element by element, with NumPy's broadcasting.
  friend Expr operator+(const Operand& a, const Operand& b);
  friend Expr operator-(const Operand& a, const Operand& b);
  friend Expr operator*(const Operand& a, const Operand& b);
  friend Expr operator/(const Operand& a, const Operand& b);
  friend Expr operator-(const Operand& x);

 private:
  friend class BuilderState;
  struct Impl;
  explicit Expr(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<const Impl> impl_;
};

/// An operator's input, and the place where it was written. The conversions are implicit, so no caller names this type.
class Operand {
 public:
  Operand(Expr value, Place where = Place::Here::current()) : content_(std::move(value)), where_(where) {}
  /// Becomes a constant.
  Operand(Tensor value, Place where = Place::Here::current()) : content_(std::move(value)), where_(where) {}
  /// Becomes an int64 vector, as for a shape or a list of axes.
  Operand(const Shape& list, Place where = Place::Here::current())
      : Operand(Tensor::of({std::ssize(list)}, list), where) {}
  /// A number takes the type that the operator's other inputs call for.
  template <std::integral T>
  Operand(T number, Place where = Place::Here::current()) : content_(static_cast<int64_t>(number)), where_(where) {}
  Operand(double number, Place where = Place::Here::current()) : content_(number), where_(where) {}
  /// Leaves out an optional input.
  Operand(std::nullopt_t /*none*/, Place where = Place::Here::current()) : where_(where) {}

 private:
  friend class BuilderState;
  std::variant<std::monostate, Expr, Tensor, int64_t, double> content_;
  Place where_;
};

/// The length of an axis, or a name for one that each run decides. Axes with one name are equally long.
using Extent = std::variant<int64_t, std::string>;

/// Each operator is checked as it is added, and its error starts with the caller's file and line. The graph stays
/// usable after one. Copies share the graph, which is for one thread at a time.
class GraphBuilder {
 public:
  GraphBuilder();

  Expr input(const std::string& name, const std::vector<Extent>& shape, DType dtype = DType::f32,
             Place where = Place::Here::current());
  template <std::same_as<Shape> S>
  Expr input(const std::string& name, const S& shape, DType dtype = DType::f32, Place where = Place::Here::current()) {
    return input(name, std::vector<Extent>(shape.begin(), shape.end()), dtype, where);
  }
  /// Copies the elements.
  Expr constant(const Tensor& value, Place where = Place::Here::current());

  /// The first output of an operator of ONNX opset 27, or of "domain::Name".
  Expr op(std::string_view name, const std::vector<Operand>& inputs, const AttributeValues& attributes = {},
          Place where = Place::Here::current());
  /// The same, with `count` outputs.
  std::vector<Expr> op_outputs(std::string_view name, size_t count, const std::vector<Operand>& inputs,
                               const AttributeValues& attributes = {}, Place where = Place::Here::current());

  /// A model with every input so far, and the nodes that these named outputs need. Building may go on afterwards.
  Model build(const std::vector<std::pair<std::string, Expr>>& outputs, Place where = Place::Here::current()) const;

 private:
  std::shared_ptr<class BuilderState> state_;
};

// ONNX's operators of these names. At least one operand must be an Expr.
Expr matmul(const Operand& a, const Operand& b);
Expr relu(const Operand& x);
Expr sigmoid(const Operand& x);
Expr tanh(const Operand& x);
Expr exp(const Operand& x);
Expr sqrt(const Operand& x);
Expr softmax(const Operand& x, int axis = -1);
Expr reshape(const Operand& x, const Shape& shape);
/// Reverses the axes unless `permutation` is given.
Expr transpose(const Operand& x, const Shape& permutation = {});
Expr concat(const std::vector<Operand>& parts, int axis);

/// Writes ONNX, in the form that the extension names: .onnx, .json, .onnxtxt or .textproto.
void save(const Model& model, const std::filesystem::path& file);

/// Builds, compiles and runs in one call. `inputs` has a value for every input of the graph.
Tensor evaluate(const Expr& result, const Inputs& inputs = {}, const SessionOptions& options = {});

}  // namespace twinrun
#pragma GCC visibility pop
