// See runtime/graph/partition.h. `backend` names who runs it, and `opaque` says that it sizes its own outputs.
#include <unordered_map>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "runtime/graph/partition.h"

namespace twinrun {
namespace {

void partition_shape(ShapeContext& c) {
  if (c.flag_attr("opaque")) {
    for (int i = 0; i < c.output_count(); ++i) c.set_dtype(i, c.graph_attr("body").outputs()[i].wire->type.dtype);
    return;
  }
  bool has_read_values = false;
  const std::vector<Type> outputs =
      infer_body(c, [&](const ShapeContext& inner) { has_read_values |= inner.has_read_values(); });
  for (int i = 0; i < c.output_count(); ++i) c.set_type(i, outputs[i]);
  // What a node has read, the partition has.
  for (int i = 0; has_read_values && i < c.input_count(); ++i) {
    if (c.type(i).constant() != nullptr) c.value(i);
  }
}

double partition_flops(const ShapeContext& c) {
  double flops = 0;
  infer_body(c, [&](const ShapeContext& inner) {
    bool is_sized = inner.output_type(0).shape().has_value();
    for (int i = 0; i < inner.input_count(); ++i) is_sized &= !inner.has_input(i) || inner.type(i).shape();
    if (is_sized && inner.node().def->flops) flops += inner.node().def->flops(inner);
  });
  return flops;
}

void partition_reference(ReferenceContext& c) {
  std::vector<Value> inputs;
  inputs.reserve(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) inputs.push_back(c.value(i));
  for (int i = 0; const Value& output : c.run_subgraph("body", inputs)) c.set_output(i++, output);
}

/// It needs no plan for its body, so it serves as a fallback too.
void fused_group_reference(ReferenceContext& c) {
  const Graph& body = c.graph_attr("body");
  std::unordered_map<const Wire*, Value> values;
  for (int i = 0; i < c.input_count(); ++i) values[body.inputs()[i]] = c.value(i);
  for (const Node& node : body.nodes()) {
    std::vector<const Value*> inputs;
    inputs.reserve(node.inputs.size());
    for (const Wire* wire : node.inputs)
      inputs.push_back(wire == nullptr ? nullptr : wire->is_constant() ? &wire->type.value : &values.at(wire));
    values[node.output()] = evaluate(node, inputs).front();
  }
  for (int i = 0; const GraphOutput& output : body.outputs()) c.set_output(i++, values.at(output.wire));
}

void partition_error(ErrorContext& c) {
  std::vector<Bounded> results = evaluate_bounded(c.graph_attr("body"), c.bounded_inputs(), c.setting());
  for (int i = 0; i < c.output_count(); ++i) c.set(i, std::move(results[i]));
}

}  // namespace

void add_partition_ops(OpRegistry& ops) {
  OpDef group{.name = "Partition",
              .domain = kTwinrunDomain,
              .inputs = {0, kMany},
              .outputs = {1, kMany},
              .attributes = "body backend opaque",
              .shape = partition_shape,
              .reference = partition_reference,
              .error = partition_error,
              .flops = partition_flops};
  ops.add(group);
  group.name = "FusedGroup";
  group.attributes = "body";
  group.reference = fused_group_reference;
  ops.add(group);
}

}  // namespace twinrun
