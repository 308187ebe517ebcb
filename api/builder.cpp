#include "twinrun/builder.h"

#include <algorithm>
#include <set>

#include "api/assembly.h"
#include "api/registry.h"
#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"
#include "serializer/onnx/signature.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Puts the caller's file and line in front of any error of `work`, and keeps the error's class.
template <class Work>
auto at(const Place& where, const Work& work) {
  const auto placed = [&](const Error& error) { return message("{}:{}: {}", where.file, where.line, error.what()); };
  try {
    return work();
  } catch (const ModelError& error) {
    throw ModelError(placed(error));
  } catch (const UsageError& error) {
    throw UsageError(placed(error));
  }
}

/// A float is rounded, but an integer type must hold the number exactly.
template <class Number>
Tensor scalar_of(DType dtype, Number number) {
  Tensor scalar = converted(Tensor::of<Number>({}, {number}), dtype);
  const bool is_exact = get_double(scalar, 0) == static_cast<double>(number) &&
                        (std::floating_point<Number> || get_int(scalar, 0) == number);
  if (!is_float(dtype) && !is_exact) throw UsageError(message("the number {} does not fit in {}", number, dtype));
  return scalar;
}

/// The wire of `copy`, a clone of `graph`, that corresponds to `wire`.
Wire* twin_of(const Wire* wire, const Graph& graph, Graph& copy) {
  if (wire->is_constant()) return copy.add_constant(wire->name, *wire->type.constant());
  const auto position = [wire](const std::vector<Wire*>& wires) {
    return std::ranges::find(wires, wire) - wires.begin();
  };
  if (wire->producer == nullptr) return copy.inputs()[position(graph.inputs())];
  auto twin = copy.nodes().begin();
  for (auto node = graph.nodes().begin(); &*node != wire->producer; ++node) ++twin;
  return twin->outputs[position(wire->producer->outputs)];
}

}  // namespace

struct Expr::Impl {
  std::shared_ptr<BuilderState> state;
  Wire* wire;
};

class BuilderState : public std::enable_shared_from_this<BuilderState> {
 public:
  static const Expr::Impl& parts_of(const Expr& expr) {
    if (!expr.impl_) throw UsageError("an Expr is used after it was moved from");
    return *expr.impl_;
  }

  /// Adds an operator to the graph of its operands, at the place where the first of them was written.
  static Expr apply(std::string_view op, const std::vector<Operand>& operands, const AttributeValues& attributes = {}) {
    if (operands.empty()) throw UsageError(message("{} is given no operands", op));
    const Place& where = operands.front().where_;
    return at(where, [&] {
      for (const Operand& operand : operands) {
        if (const auto* expr = std::get_if<Expr>(&operand.content_))
          return parts_of(*expr).state->add(op, 1, operands, attributes, where).front();
      }
      throw UsageError(message("no operand of {} belongs to a graph; make one with GraphBuilder::constant", op));
    });
  }

  Expr input(const std::string& name, const std::vector<Extent>& shape, DType dtype) {
    if (name.empty()) throw UsageError("an input needs a name");
    if (input_names_.contains(name)) throw UsageError(message("there is an input '{}' already", name));
    if (dtype == DType::undefined) throw UsageError(message("the input '{}' needs an element type", name));
    Dims dims;
    for (const Extent& extent : shape) dims.push_back(dim_of(extent));
    input_names_.insert(name);
    return expr_of(graph_.add_input(name, Type::tensor(dtype, std::move(dims))));
  }

  Expr constant(const Tensor& value) { return expr_of(add_constant(value)); }

  std::vector<Expr> add(std::string_view op, size_t output_count, const std::vector<Operand>& operands,
                        const AttributeValues& attributes, const Place& where) {
    const OpDef& def = find_operator(op);
    const int id = node_count_++;
    // With its place in its name, a node leads back to its line from a failed run or a profile too.
    const std::string file = std::filesystem::path(where.file).filename().string();
    const SourceNode source{id, message("{}:{}#{}", file, where.line, id), std::string(def.name)};
    std::vector<Expr> results;
    for (Wire* wire : add_operator(graph_, def, wires_for(def, operands), output_count, attributes, source))
      results.push_back(expr_of(wire));
    return results;
  }

  Model build(const std::vector<std::pair<std::string, Expr>>& outputs) const {
    if (outputs.empty()) throw UsageError("a model needs an output");
    Graph copy = graph_.clone();
    std::set<std::string> names = input_names_;
    for (const auto& [name, expr] : outputs) {
      if (name.empty()) throw UsageError("an output needs a name");
      if (!names.insert(name).second) throw UsageError(message("the output's name '{}' is taken", name));
      copy.add_output(name, twin_of(wire_of(expr), graph_, copy));
    }
    return make_model(std::move(copy));
  }

  std::string unused_name() const {
    std::string name = "result";
    while (input_names_.contains(name)) name += '_';
    return name;
  }

 private:
  Expr expr_of(Wire* wire) { return Expr(std::make_shared<const Expr::Impl>(shared_from_this(), wire)); }

  Wire* wire_of(const Expr& expr) const {
    const Expr::Impl& parts = parts_of(expr);
    if (parts.state.get() != this) throw UsageError(message("'{}' belongs to another graph", parts.wire->name));
    return parts.wire;
  }

  Dim dim_of(const Extent& extent) {
    if (const auto* name = std::get_if<std::string>(&extent))
      return name->empty() ? Dim::symbol() : symbols_.try_emplace(*name, Dim::symbol(*name)).first->second;
    const int64_t size = std::get<int64_t>(extent);
    if (size < 0) throw UsageError(message("an axis cannot be {} long; give a name to one that varies", size));
    return size;
  }

  Wire* add_constant(const Tensor& value) {
    if (value.data() == nullptr && value.size() > 0) throw UsageError("a constant has no memory");
    return graph_.add_constant(message("constant_{}", constant_count_++), value.clone());
  }

  /// Numbers come last, floats before integers, so that each can take its type from those before it.
  std::vector<Wire*> wires_for(const OpDef& def, const std::vector<Operand>& operands) {
    std::vector<Wire*> wires(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (const auto* expr = std::get_if<Expr>(&operands[i].content_)) wires[i] = wire_of(*expr);
      if (const auto* tensor = std::get_if<Tensor>(&operands[i].content_)) wires[i] = add_constant(*tensor);
    }
    add_numbers<double>(def, operands, DType::f32, wires);
    add_numbers<int64_t>(def, operands, DType::i64, wires);
    return wires;
  }

  template <class Number>
  void add_numbers(const OpDef& def, const std::vector<Operand>& operands, DType own_type, std::vector<Wire*>& wires) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto* number = std::get_if<Number>(&operands[i].content_);
      if (number == nullptr) continue;
      size_t peer = 0;
      while (peer < wires.size() && (wires[peer] == nullptr || !share_type(def, i, peer))) ++peer;
      const DType dtype = peer < wires.size() ? wires[peer]->type.dtype : type_for_input(def, i, own_type);
      wires[i] = add_constant(scalar_of(dtype, *number));
    }
  }

  Graph graph_{operators()};
  std::set<std::string> input_names_;
  std::map<std::string, Dim> symbols_;
  int node_count_ = 0, constant_count_ = 0;
};

DType Expr::dtype() const { return BuilderState::parts_of(*this).wire->type.dtype; }

std::optional<std::vector<Dimension>> Expr::shape() const {
  return to_port({}, BuilderState::parts_of(*this).wire->type).shape;
}

GraphBuilder::GraphBuilder() : state_(std::make_shared<BuilderState>()) {}

Expr GraphBuilder::input(const std::string& name, const std::vector<Extent>& shape, DType dtype, Place where) {
  return at(where, [&] { return state_->input(name, shape, dtype); });
}

Expr GraphBuilder::constant(const Tensor& value, Place where) {
  return at(where, [&] { return state_->constant(value); });
}

Expr GraphBuilder::op(std::string_view name, const std::vector<Operand>& inputs, const AttributeValues& attributes,
                      Place where) {
  return at(where, [&] {
    const size_t fewest = std::max(1, find_operator(name).outputs.least);
    return state_->add(name, fewest, inputs, attributes, where).front();
  });
}

std::vector<Expr> GraphBuilder::op_outputs(std::string_view name, size_t count, const std::vector<Operand>& inputs,
                                           const AttributeValues& attributes, Place where) {
  return at(where, [&] {
    if (count == 0) throw UsageError(message("{} is asked for no outputs", name));
    return state_->add(name, count, inputs, attributes, where);
  });
}

Model GraphBuilder::build(const std::vector<std::pair<std::string, Expr>>& outputs, Place where) const {
  return at(where, [&] { return state_->build(outputs); });
}

[[gnu::visibility("default")]] Expr operator+(const Operand& a, const Operand& b) {
  return BuilderState::apply("Add", {a, b});
}
[[gnu::visibility("default")]] Expr operator-(const Operand& a, const Operand& b) {
  return BuilderState::apply("Sub", {a, b});
}
[[gnu::visibility("default")]] Expr operator*(const Operand& a, const Operand& b) {
  return BuilderState::apply("Mul", {a, b});
}
[[gnu::visibility("default")]] Expr operator/(const Operand& a, const Operand& b) {
  return BuilderState::apply("Div", {a, b});
}
[[gnu::visibility("default")]] Expr operator-(const Operand& x) { return BuilderState::apply("Neg", {x}); }

Expr matmul(const Operand& a, const Operand& b) { return BuilderState::apply("MatMul", {a, b}); }
Expr relu(const Operand& x) { return BuilderState::apply("Relu", {x}); }
Expr sigmoid(const Operand& x) { return BuilderState::apply("Sigmoid", {x}); }
Expr tanh(const Operand& x) { return BuilderState::apply("Tanh", {x}); }
Expr exp(const Operand& x) { return BuilderState::apply("Exp", {x}); }
Expr sqrt(const Operand& x) { return BuilderState::apply("Sqrt", {x}); }
Expr softmax(const Operand& x, int axis) { return BuilderState::apply("Softmax", {x}, {{"axis", axis}}); }
Expr reshape(const Operand& x, const Shape& shape) { return BuilderState::apply("Reshape", {x, shape}); }

Expr transpose(const Operand& x, const Shape& permutation) {
  return BuilderState::apply("Transpose", {x},
                             permutation.empty() ? AttributeValues{} : AttributeValues{{"perm", permutation}});
}

Expr concat(const std::vector<Operand>& parts, int axis) {
  return BuilderState::apply("Concat", parts, {{"axis", axis}});
}

Tensor evaluate(const Expr& result, const Inputs& inputs, const SessionOptions& options) {
  const BuilderState& state = *BuilderState::parts_of(result).state;
  return Session(state.build({{state.unused_name(), result}}), options).run(inputs).front().tensor();
}

}  // namespace twinrun
