#include "tools/bench/summary.h"

#include <set>
#include <unordered_map>

#include "api/model_access.h"
#include "api/session_access.h"
#include "runtime/core/log.h"
#include "runtime/core/threads.h"
#include "runtime/execution/schedule.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

struct Counted {
  std::set<int> nodes;
  std::set<const void*> tensors;
};

void add_graph(const Graph& graph, ModelSummary& summary, Counted& counted) {
  for (const Node& node : graph.nodes()) {
    if (counted.nodes.insert(node.sources.front().id).second) ++summary.operators[node.sources.front().op];
    for (const Wire* input : node.inputs) {
      const bool is_stored =
          input != nullptr && (input->is_constant() || (input->producer != nullptr && input->producer->is("Constant")));
      const Tensor* tensor = is_stored ? input->type.constant() : nullptr;
      if (tensor == nullptr || !counted.tensors.insert(tensor->data()).second) continue;
      summary.parameters += tensor->size();
      summary.parameter_bytes += static_cast<int64_t>(tensor->byte_size());
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) add_graph(**subgraph, summary, counted);
    }
  }
}

std::map<const Step*, std::string_view> known_refusals(const Plan& plan, std::span<const Value> inputs) {
  std::vector<Type> types(plan.inputs.size());
  for (size_t i = 0; i < types.size(); ++i)
    types[i] = inputs.empty() ? plan.graph->inputs()[i]->type : Type::of(inputs[i]);
  try {
    return refusing_steps(plan, types);
  } catch (const ModelError& error) {
    // A plan is worth seeing even then, and a branch that cannot run may never be taken.
    log_debug("a plan cannot run with these shapes: {}", error.what());
    return {};
  }
}

void add_steps(const Plan& plan, std::span<const Value> inputs, int depth, std::vector<PlannedStep>& steps) {
  const std::map<const Step*, std::string_view> refusals = known_refusals(plan, inputs);
  for (const Step& step : plan.steps) {
    if (const auto refusal = refusals.find(&step); refusal != refusals.end()) {
      require_fallback(step, refusal->second);
      steps.push_back({StepInfo(step, kInterpreter, kReferenceKernel), depth,
                       message("{}: {} {}", step.backend, step.kernel.name, refusal->second)});
    } else {
      steps.push_back({StepInfo(step), depth,
                       step.depends_on_shapes_only                              ? "follows from the input shapes"
                       : step.kernel.skips_rows && step.fallback_reason.empty() ? "skips unused rows"
                                                                                : step.fallback_reason});
    }
    for (const auto& [name, attribute] : step.node->attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute); subgraph != nullptr && !step.subplans.empty())
        add_steps(step.subplans.at(subgraph->get())->plan(), {}, depth + 1, steps);
    }
  }
}

}  // namespace

ModelSummary summarize(const Model& model) {
  ModelSummary summary;
  Counted counted;
  add_graph(graph_of(model), summary, counted);
  return summary;
}

double count_flops(const Model& model, std::span<const Value> inputs) {
  // Adding the nodes to a graph with concrete inputs infers every shape anew.
  const Graph& loaded = graph_of(model);
  Graph sized(loaded.ops(), /*is_subgraph=*/true);
  std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
  for (size_t i = 0; i < inputs.size(); ++i)
    twins[loaded.inputs()[i]] = sized.add_input({}, Type::of(inputs[i]).without_value());
  double flops = 0;
  for (Node node : loaded.nodes()) {
    std::vector<const Type*> types;
    for (Wire*& wire : node.inputs) {
      wire = twins.contains(wire) ? twins[wire] : sized.add_constant({}, *wire->type.constant());
      types.push_back(wire != nullptr ? &wire->type : nullptr);
    }
    for (Wire*& wire : node.outputs) {
      if (const Wire* original = wire) wire = twins[original] = sized.add_wire();
    }
    const Node& added = sized.add_node(std::move(node));
    const auto is_sized = [](const Wire* wire) { return wire == nullptr || wire->type.shape(); };
    if (!added.def->flops || !std::ranges::all_of(added.inputs, is_sized) ||
        !std::ranges::all_of(added.outputs, is_sized))
      continue;
    ShapeContext context(added, types);
    context.infer();
    flops += added.def->flops(context);
  }
  return flops;
}

std::vector<PlannedStep> planned_steps(const Session& session, std::span<const Value> inputs) {
  const ThreadScope threads(threads_of(session));
  std::vector<PlannedStep> steps;
  add_steps(compiled_graph_of(session).executor->plan(), inputs, 0, steps);
  return steps;
}

}  // namespace twinrun
