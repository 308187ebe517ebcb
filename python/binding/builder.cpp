#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "binding.h"

namespace twinrun::python {
namespace {

/// A file and a line of the caller's Python.
using Caller = std::pair<std::string, uint32_t>;

Place place_of(const Caller& caller) { return {caller.first, caller.second}; }

Tensor tensor_of(nb::handle object) { return to_value(object, {.name = "constant"}).tensor(); }

Operand operand_of(nb::handle object, Place where) {
  if (object.is_none()) return {std::nullopt, where};
  if (nb::isinstance<Expr>(object)) return {nb::cast<Expr>(object), where};
  if (PyLong_Check(object.ptr())) return {nb::cast<int64_t>(object), where};
  if (PyFloat_CheckExact(object.ptr())) return {nb::cast<double>(object), where};
  return {tensor_of(object), where};
}

AttributeValue attribute_of(nb::handle object) {
  std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>, std::vector<std::string>> plain;
  if (nb::hasattr(object, "dtype") || !nb::try_cast(object, plain)) return tensor_of(object);
  return std::visit([](auto& content) { return AttributeValue(std::move(content)); }, plain);
}

std::vector<Expr> add_operator(GraphBuilder& graph, std::string_view name, size_t count, const nb::list& inputs,
                               const nb::dict& attributes, const Caller& caller) {
  std::vector<Operand> operands;
  for (const nb::handle input : inputs) operands.push_back(operand_of(input, place_of(caller)));
  AttributeValues values;
  for (const auto [key, value] : attributes) values.emplace(nb::cast<std::string>(key), attribute_of(value));
  return graph.op_outputs(name, count, operands, values, place_of(caller));
}

}  // namespace

void bind_builder(nb::module_& module) {
  nb::class_<Expr>(module, "Expr").def_prop_ro("port", [](const Expr& expr) {
    return Port{.dtype = expr.dtype(), .shape = expr.shape()};
  });

  nb::class_<GraphBuilder>(module, "GraphBuilder")
      .def(nb::init<>())
      .def("input",
           [](GraphBuilder& graph, const std::string& name, const std::vector<Extent>& shape, int dtype,
              const Caller& caller) { return graph.input(name, shape, static_cast<DType>(dtype), place_of(caller)); })
      .def("constant", [](GraphBuilder& graph, nb::handle value,
                          const Caller& caller) { return graph.constant(tensor_of(value), place_of(caller)); })
      .def("op", add_operator)
      .def("build", [](const GraphBuilder& graph, const std::vector<std::pair<std::string, Expr>>& outputs,
                       const Caller& caller) { return graph.build(outputs, place_of(caller)); });
}

}  // namespace twinrun::python
