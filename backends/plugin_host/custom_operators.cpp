#include "backends/plugin_host/custom_operators.h"

#include <algorithm>

#include "backends/plugin_host/call.h"
#include "runtime/graph/domains.h"
#include "runtime/graph/reference_context.h"
#include "twinrun/error.h"

namespace twinrun::plugin_host {
namespace {

void infer(ShapeContext& c, const TwinrunOperator& op, const char* plugin) {
  for (int i = 0; i < c.output_count(); ++i) c.set_dtype(i, DType::undefined);
  std::vector<Shape> inputs(c.input_count()), outputs(c.output_count());
  const Description description(c.node());
  Call call(description, [&](size_t output, DType dtype, const Shape& shape) {
    Dims dims;
    for (const int64_t size : shape) dims.push_back(size < 0 ? Dim::symbol() : Dim(size));
    c.set_type(static_cast<int>(output), Type::tensor(dtype, dims));
    outputs[output] = shape;
    return TwinrunTensor{static_cast<int32_t>(dtype), static_cast<int32_t>(shape.size()), outputs[output].data()};
  });
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i) || description.constants().contains(description.inputs()[i])) continue;
    inputs[i] = sizes_of(c.dims(i));
    call.set(description.inputs()[i], {static_cast<int32_t>(c.dtype(i)), c.rank(i), inputs[i].data()});
  }
  call.check(op.shape(call.get()), plugin);
}

void compute(ReferenceContext& c, const TwinrunOperator& op, const char* plugin) {
  std::vector<Tensor> made(c.output_count());
  const Description description(c.node());
  Call call(description, [&](size_t output, DType dtype, const Shape& shape) {
    const Type& promised = c.output_type(static_cast<int>(output));
    if (dtype != promised.dtype || std::ssize(shape) != promised.rank())
      throw ModelError(message("output {} must be {}, as the shape rule has said", output, promised));
    c.set_output(static_cast<int>(output), made[output] = Tensor(dtype, shape));
    return view_of(made[output]);
  });
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    if (c.dtype(i) == DType::string) c.fail("an operator from a plug-in takes no strings");
    call.set(description.inputs()[i], view_of(c.input(i)));
  }
  for (int i = 0; i < c.output_count(); ++i) {
    if (c.has_output(i) && c.output_type(i).shape()) call.set(description.outputs()[i], view_of(c.output(i)));
  }
  call.check(op.reference(call.get()), plugin);
}

}  // namespace

void add_custom_operators(const TwinrunPlugin& plugin, OpRegistry& ops) {
  const std::span operators(plugin.operators, plugin.operator_count);
  for (const TwinrunOperator& op : operators) {
    if (op.domain == nullptr || op.name == nullptr || op.shape == nullptr || op.reference == nullptr)
      throw FileError("one of its operators lacks a domain, a name, a shape rule or a reference kernel");
    if (is_built_in_domain(op.domain) || ops.find(op.domain, op.name, kNewestOpset) != nullptr)
      throw FileError(message("its operator '{}' needs a domain of its own, not '{}'", op.name, op.domain));
  }
  for (const TwinrunOperator& op : operators) {
    ops.add({.name = op.name,
             .domain = op.domain,
             .since = op.since_opset,
             .inputs = {op.least_inputs, op.most_inputs},
             .outputs = {op.outputs},
             .attributes = op.attributes != nullptr ? op.attributes : "",
             .shape = [&op, name = plugin.name](ShapeContext& c) { infer(c, op, name); },
             .reference = [&op, name = plugin.name](ReferenceContext& c) { compute(c, op, name); }});
  }
}

}  // namespace twinrun::plugin_host
