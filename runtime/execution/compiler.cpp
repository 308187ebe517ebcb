#include "runtime/execution/compiler.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "runtime/core/log.h"
#include "runtime/execution/lowering.h"
#include "runtime/execution/partitioning.h"
#include "runtime/graph/partition.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

std::vector<RewritePass> enabled_rewrites(const Backend& backend, const std::vector<std::string>& disabled,
                                          const Precisions& precisions) {
  std::vector<RewritePass> passes = backend.rewrites(precisions);
  std::set<std::string> names;
  for (const RewritePass& pass : passes) {
    for (const Rewrite& rewrite : pass) names.insert(rewrite.name);
  }
  for (const std::string& name : disabled) {
    if (name == "all") return {};
    // With no rewrites at all there is nothing to misspell, and one set of options can serve several backends.
    if (!names.empty() && !names.contains(name)) {
      throw UsageError(message("there is no rewrite '{}'; use all or one of {}", name, join(names)));
    }
    for (RewritePass& pass : passes) std::erase_if(pass, [&](const Rewrite& rewrite) { return rewrite.name == name; });
  }
  return passes;
}

void check_algorithms(const Backends& backends, const SessionOptions& options) {
  std::set<std::string> names{"reference"};
  for (const auto& backend : backends) {
    for (std::string& name : backend->algorithms()) names.insert(std::move(name));
  }
  for (const auto& [op, algorithm] : options.kernels) {
    if (names.size() > 1 && !names.contains(algorithm)) {
      throw UsageError(message("there is no algorithm '{}' for {}; the algorithms are {}", algorithm, op, join(names)));
    }
  }
}

/// Whether a Loop's body gives back its input number `carried` as it is. Exporters pass weights in so.
bool is_invariant(const Graph& body, size_t carried) {
  const Wire* given = body.outputs()[carried - 1].wire;
  while (given->producer != nullptr && given->producer->is("Identity")) given = given->producer->input(0);
  return given == body.inputs()[carried];
}

/// An outer value that rewrites have made constant becomes the subgraph's own, so that its kernels can pack it.
Graph with_constant_captures(const Graph& subgraph, const Node& owner) {
  Graph copy = subgraph.clone();
  const auto take_in = [&](const Wire* outer, size_t formal) {
    if (outer != nullptr && outer->is_constant())
      copy.replace_uses(copy.inputs()[formal], copy.add_constant(outer->name, *outer->type.constant()));
  };
  for (int back = 1; back <= owner.capture_count; ++back)
    take_in(owner.inputs[owner.inputs.size() - back], copy.inputs().size() - back);
  // The trip count and the condition come first.
  for (size_t i = 2; owner.is("Loop") && i + owner.capture_count < owner.inputs.size(); ++i) {
    if (is_invariant(subgraph, i)) take_in(owner.inputs[i], i);
  }
  return copy;
}

/// A copy whose values have the same origins, so that it can be verified against the same model.
Graph twin_of(const Graph& graph) {
  Graph twin = graph.clone();
  std::unordered_set<const Wire*> done{nullptr};
  const auto restore = [&](Wire* wire) {
    if (done.insert(wire).second) wire->origin = wire->origin->origin;
  };
  std::ranges::for_each(twin.inputs(), restore);
  std::ranges::for_each(twin.outputs(), restore, &GraphOutput::wire);
  for (const Node& node : twin.nodes()) {
    std::ranges::for_each(node.inputs, restore);
    std::ranges::for_each(node.outputs, restore);
  }
  return twin;
}

void release_weights(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    for (Wire* input : node.inputs) {
      if (input != nullptr && input->is_constant()) input->type.value = {};
    }
  }
}

struct Compiler {
  Graph rewritten(Graph graph) const {
    for (const RewritePass& pass : passes) apply_rewrites(graph, pass, applied, hooks.rewrite_limit);
    partition(graph, backends, options, hooks);
    return graph;
  }

  std::shared_ptr<const Executor> lowered(Graph graph, std::span<const Feedback> feedback,
                                          SharedWeights& shared) const {
    Plan plan = lower(std::move(graph), backends, options, hooks, feedback, shared);
    for (Step& step : plan.steps) {
      if (!is_group(*step.node)) add_subplans(step);
    }
    return std::make_shared<const Executor>(std::move(plan));
  }

  /// The branches of a merged decoder have the same weights, which are packed once.
  void add_subplans(Step& step) const {
    std::vector<std::pair<const Graph*, Graph>> bodies;
    for (const auto& [name, attribute] : step.node->attributes) {
      const auto* subgraph = std::get_if<Subgraph>(&attribute);
      if (subgraph == nullptr) continue;
      bodies.emplace_back(subgraph->get(), rewritten(with_constant_captures(**subgraph, *step.node)));
      // With the model gone, only the types of a branch are ever read again.
      if (step.node->is("If") && subgraph->use_count() == 1 && !hooks.keeps_weights) release_weights(**subgraph);
    }
    SharedWeights shared;
    for (auto& [subgraph, body] : bodies) step.subplans[subgraph] = lowered(std::move(body), step.feedback, shared);
  }

  const Backends& backends;
  const SessionOptions& options;
  const CompileHooks& hooks;
  std::vector<RewritePass> passes;
  std::vector<AppliedRewrite>& applied;
};

std::shared_ptr<const Executor> with_feedback(const Executor& plain, const Backends& backends,
                                              const SessionOptions& options, std::span<const Feedback> feedback) {
  Plan plan = lower_again(plain.plan(), backends, options, feedback);
  for (Step& step : plan.steps) {
    for (auto& [graph, branch] : step.subplans) {
      if (!step.feedback.empty()) branch = with_feedback(*branch, backends, options, step.feedback);
    }
  }
  return std::make_shared<const Executor>(std::move(plan));
}

CompiledGraph compile_in(const Precisions& precisions, Graph graph, const Backends& backends,
                         const SessionOptions& options, const CompileHooks& hooks) {
  CompiledGraph compiled;
  Compiler compiler{backends, options, hooks,
                    enabled_rewrites(*backends.front(), options.disabled_rewrites, precisions), compiled.rewrites};
  SharedWeights shared_weights;
  compiled.executor = compiler.lowered(compiler.rewritten(std::move(graph)), hooks.feedback, shared_weights);
  if (!hooks.optional_feedback.empty())
    compiled.growing = with_feedback(*compiled.executor, backends, options, hooks.optional_feedback);
  log_info("compiled to {} steps, after {} rewrites", compiled.executor->plan().steps.size(), compiled.rewrites.size());
  return compiled;
}

}  // namespace

CompiledGraph compile(Graph graph, const Backends& backends, const SessionOptions& options,
                      const Precisions& precisions, const CompileHooks& hooks) {
  check_algorithms(backends, options);
  const auto wants_int8 = [](const auto& layer) { return layer.second.arithmetic == Arithmetic::int8; };
  if (hooks.ignores_clipping || std::ranges::none_of(precisions.layers, wants_int8))
    return compile_in(precisions, std::move(graph), backends, options, hooks);

  CompiledGraph compiled = compile_in(precisions, twin_of(graph), backends, options, hooks);
  const auto is_int8 = [](const Step& step) { return step.node->arithmetic == Arithmetic::int8; };
  if (std::ranges::none_of(compiled.executor->plan().steps, is_int8)) return compiled;
  // An algorithm that is forced on the lowered layers may take no float32.
  SessionOptions unforced = options;
  unforced.kernels.clear();
  compiled.float32 = std::make_shared<const CompiledGraph>(compile_in({}, std::move(graph), backends, unforced, hooks));
  return compiled;
}

void CompiledGraph::run(std::span<const Value> inputs, std::span<Value> outputs, RunState& state,
                        bool for_caller) const {
  state.stops_at_clipping = float32 != nullptr;
  (state.grows_caches ? growing : executor)->run(inputs, outputs, state, for_caller);
  if (!state.clipped) return;
  log_info("an int8 layer's data is beyond its calibrated range, so this run starts again in float32");
  if (state.observer != nullptr) state.observer->restart();
  state.clipped = false;
  state.draws.clear();
  float32->run(inputs, outputs, state, for_caller);
}

void CompiledGraph::release_memory() const {
  executor->release_memory();
  if (growing) growing->release_memory();
  if (float32) float32->release_memory();
}

}  // namespace twinrun
