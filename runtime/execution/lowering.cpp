#include "runtime/execution/lowering.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/core/heap.h"
#include "runtime/core/watch.h"
#include "runtime/execution/device.h"
#include "runtime/execution/requests.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// For a kernel that reads only the shapes of its inputs.
void take_as_they_are(Kernel& kernel, std::span<const Placement> inputs) {
  kernel.input_layouts.clear();
  kernel.input_spaces.clear();
  for (const Placement& input : inputs) {
    kernel.input_layouts.push_back(input.layout);
    kernel.input_spaces.push_back(input.device != nullptr ? MemorySpace::device : MemorySpace::host);
    if (kernel.device == nullptr) kernel.device = input.device;
  }
}

class Lowering {
 public:
  Lowering(std::shared_ptr<Graph> graph, const Backends& backends, const SessionOptions& options,
           const CompileHooks& hooks)
      : plan_{.graph = std::move(graph), .is_reproducible = options.reproducible},
        backends_(backends),
        options_(options),
        hooks_(hooks),
        shape_work_(*plan_.graph),
        has_interpreter_(
            std::ranges::any_of(backends, [&](const auto& each) { return name_of(*each) == kInterpreter; })) {}

  Lowering& sharing(SharedWeights& weights) {
    shared_weights_ = &weights;
    return *this;
  }

  /// Its kernels are taken over, and with them the weights that they have packed.
  Lowering& after(const Plan& earlier) {
    for (const Step& step : earlier.steps) earlier_steps_[step.node] = &step;
    return *this;
  }

  Plan run(std::span<const Feedback> feedback) {
    std::vector<Placement> inputs(plan_.graph->inputs().size()), outputs(plan_.graph->outputs().size());
    for (const Feedback& bound : feedback) {
      inputs[bound.input] = outputs[bound.output] = bound.placement;
      const std::optional<CacheAppend> append = cache_append_of(*plan_.graph, bound);
      if (!append || Placement{with_outermost(append->axis)} != bound.placement) continue;
      if (append->node->is("Concat")) cache_axes_[append->node] = append->axis;
      if (append->node->is("If")) pass_through_branches(*append, plan_.graph->outputs()[bound.output].wire);
    }
    // Only the first backend's kernels give those a layout.
    const Backend* first = backends_.front().get();
    for (const Wire* input : plan_.graph->inputs()) {
      plan_.inputs.push_back(add_slot(input, inputs[plan_.inputs.size()]));
      wires_[input].backend = first;
    }
    for (const Node& node : plan_.graph->nodes()) add_step(node);
    for (const GraphOutput& output : plan_.graph->outputs())
      plan_.outputs.push_back(slot_in(outputs[plan_.outputs.size()], output.wire, output.wire->producer, first));
    record_lifetimes();
    if (hooks_.instrument) {
      for (Step& step : plan_.steps) hooks_.instrument(step.kernel);
    }
    return std::move(plan_);
  }

 private:
  struct WireState {
    std::vector<Slot> slots;  // The producer's first.
    const Backend* backend = nullptr;
    size_t packed_uses = 0;
  };

  void pass_through_branches(const CacheAppend& append, const Wire* present) {
    while (present->producer != append.node) present = present->producer->input(0);
    const auto position = [](const std::vector<Wire*>& wires, const Wire* wire) {
      return static_cast<size_t>(std::ranges::find(wires, wire) - wires.begin());
    };
    // The branches do not take the condition.
    branch_feedback_[append.node].push_back({position(append.node->inputs, append.past) - 1,
                                             position(append.node->outputs, present),
                                             {with_outermost(append.axis)}});
  }

  Slot add_slot(const Wire* wire, Placement placement) {
    plan_.slots.push_back({wire, placement});
    return wires_[wire].slots.emplace_back(static_cast<Slot>(plan_.slots.size()) - 1);
  }

  Slot first_slot(const Wire* wire) {
    const std::vector<Slot>& slots = wires_[wire].slots;
    return slots.empty() ? add_slot(wire, {}) : slots.front();
  }

  Slot slot_in(Placement to, Wire* wire, const Node* needed_by, const Backend* consumer) {
    Slot source = first_slot(wire);
    for (Slot slot : wires_[wire].slots) {
      if (plan_.slots[slot].placement == to) return slot;
    }
    // Other layouts and devices meet in plain host memory.
    if (to != Placement{}) source = slot_in({}, wire, needed_by, consumer);
    const Placement from = plan_.slots[source].placement;
    const Backend& backend = to == Placement{} ? *wires_[wire].backend : *consumer;
    std::vector<SourceNode> sources{{.name = wire->name}};
    if (needed_by != nullptr) sources = needed_by->sources;
    const Node& reorder = plan_.reorders.emplace_back(Node{.def = plan_.graph->ops().find("", "Identity", kNewestOpset),
                                                           .opset = kNewestOpset,
                                                           .inputs = {wire},
                                                           .outputs = {wire},
                                                           .sources = std::move(sources)});
    const bool downloads = from.device != nullptr;
    if (downloads && !plan_.steps.empty() && plan_.steps.back().kernel.device == from.device)
      plan_.steps.back().ends_downloads = false;
    plan_.steps.push_back({.node = &reorder,
                           .backend = name_of(backend),
                           .kernel = downloads              ? make_copy_kernel(*from.device, /*uploads=*/false)
                                     : to.device != nullptr ? make_copy_kernel(*to.device, /*uploads=*/true)
                                                            : backend.make_reorder(from.layout, to.layout),
                           .uploads = to.device != nullptr,
                           .downloads = downloads,
                           .ends_downloads = downloads,
                           .inputs = {source},
                           .outputs = {add_slot(wire, to)}});
    return plan_.steps.back().outputs[0];
  }

  const std::string& name_of(const Backend& backend) {
    std::string& name = backend_names_[&backend];
    if (name.empty()) name = backend.name();
    return name;
  }

  Offer offer_of(const Backend& backend, const KernelRequest& request) const {
    const auto cache = cache_axes_.find(&request.node());
    if (cache != cache_axes_.end() && request.algorithm().empty()) {
      if (std::optional<Kernel> append = backend.make_append(cache->second)) return std::move(*append);
    }
    return backend.make_kernel(request);
  }

  /// Null if there is no earlier step for the node, or if a cache's layout may let another kernel do better.
  const Backend* take_over(Step& step, std::span<const Placement> inputs) {
    const auto found = earlier_steps_.find(step.node);
    if (found == earlier_steps_.end()) return nullptr;
    const Step& earlier = *found->second;
    step.subplans = earlier.subplans;
    const auto can_grow = [](const Placement& input) { return outermost_axis(input.layout) > 0; };
    if (earlier.kernel.packed_inputs.empty() &&
        (cache_axes_.contains(step.node) || std::ranges::any_of(inputs, can_grow)))
      return nullptr;
    step = earlier;
    step.inputs = step.outputs = {};
    return std::ranges::find(backends_, step.backend, [&](const auto& each) { return name_of(*each); })->get();
  }

  const Backend& choose_kernel(Step& step) {
    const Node& node = *step.node;
    std::vector<Placement> placements;
    placements.reserve(node.inputs.size());
    for (const Wire* input : node.inputs)
      placements.push_back(input != nullptr ? plan_.slots[first_slot(input)].placement : Placement{});
    if (const Backend* backend = take_over(step, placements)) return *backend;
    RequestTerms terms = terms_for(node, options_, hooks_, shape_work_);
    terms.shared_weights = shared_weights_;
    const KernelRequest request(node, placements, terms);
    for (const auto& backend : backends_) {
      Offer offer;
      try {
        check_limits();
        offer = offer_of(*backend, request);
      } catch (const UsageError&) {
        throw;
      } catch (...) {
        rethrow_at(node);
      }
      if (offer.kernel) {
        step.backend = name_of(*backend);
        step.kernel = std::move(*offer.kernel);
        if (node.def->reads_only_shapes) take_as_they_are(step.kernel, placements);
        return *backend;
      }
      if (!step.fallback_reason.empty()) step.fallback_reason += "; ";
      step.fallback_reason += message("{}: {}", name_of(*backend), offer.reason);
    }
    request.fail("no backend takes it, and fallback is off ({})", step.fallback_reason);
  }

  void add_step(const Node& node) {
    Step step{.node = &node,
              .may_fall_back = has_interpreter_,
              .depends_on_shapes_only = shape_work_.follows_from_shapes(node)};
    const Backend& backend = choose_kernel(step);
    if (const auto found = branch_feedback_.find(&node);
        found != branch_feedback_.end() && !step.kernel.prepare && !step.kernel.compute)
      step.feedback = found->second;
    const auto placement = [&](size_t index, size_t Feedback::* side, Placement usual) {
      const auto bound = std::ranges::find(step.feedback, index, side);
      return bound != step.feedback.end() ? bound->placement : usual;
    };
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Wire* input = node.inputs[i];
      step.inputs.push_back(
          input == nullptr ? -1
          : node.def->reads_only_shapes
              ? first_slot(input)
              : slot_in(placement(i - 1, &Feedback::input, step.kernel.input_placement(i)), input, &node, &backend));
    }
    for (const Wire* output : node.outputs) {
      // A scalar beside an image has no channels.
      const bool is_plain =
          output != nullptr && output->type.rank() == 0 && step.kernel.output_layout == Layout::channels_last;
      const Placement usual = is_plain ? Placement{} : step.kernel.output_placement();
      step.outputs.push_back(
          output != nullptr ? add_slot(output, placement(step.outputs.size(), &Feedback::output, usual)) : -1);
      // The layouts of caches are the first backend's, whichever steers the If.
      if (output != nullptr) wires_[output].backend = step.feedback.empty() ? &backend : backends_.front().get();
    }
    for (int packed : step.kernel.packed_inputs) {
      Wire* weights = node.inputs[packed];
      const bool is_spare = ++wires_[weights].packed_uses == weights->use_count() && weights->is_constant();
      if (is_spare && !hooks_.keeps_weights) release(*weights);
    }
    plan_.steps.push_back(std::move(step));
  }

  /// Packed weights take fresh pages, so the heap would keep what this frees for as long as the process lives.
  void release(Wire& weights) {
    constexpr size_t kBytesPerTrim = size_t{8} << 20;
    untrimmed_bytes_ += weights.type.constant()->byte_size();
    weights.type.value = {};
    if (untrimmed_bytes_ < kBytesPerTrim) return;
    untrimmed_bytes_ = 0;
    trim_heap();
  }

  void record_lifetimes() {
    int position = 0;
    for (const Step& step : plan_.steps) {
      for (const auto* slots : {&step.inputs, &step.outputs}) {
        for (Slot slot : *slots) {
          if (slot >= 0) plan_.slots[slot].last_use = position;
        }
      }
      ++position;
    }
    for (Slot slot : plan_.outputs) plan_.slots[slot].last_use = position;
  }

  Plan plan_;
  const Backends& backends_;
  const SessionOptions& options_;
  const CompileHooks& hooks_;
  ShapeWork shape_work_;
  std::unordered_map<const Wire*, WireState> wires_;
  std::unordered_map<const Backend*, std::string> backend_names_;
  std::unordered_map<const Node*, int> cache_axes_;
  std::unordered_map<const Node*, std::vector<Feedback>> branch_feedback_;
  std::unordered_map<const Node*, const Step*> earlier_steps_;
  SharedWeights* shared_weights_ = nullptr;
  bool has_interpreter_;
  size_t untrimmed_bytes_ = 0;
};

}  // namespace

Plan lower(Graph graph, const Backends& backends, const SessionOptions& options, const CompileHooks& hooks,
           std::span<const Feedback> feedback, SharedWeights& shared_weights) {
  const auto own = std::make_shared<Graph>(std::move(graph));
  Plan plan = Lowering(own, backends, options, hooks).sharing(shared_weights).run(feedback);
  for (std::function<void()>& finish : std::exchange(shared_weights.unfinished, {})) std::exchange(finish, {})();
  return plan;
}

Plan lower_again(const Plan& plain, const Backends& backends, const SessionOptions& options,
                 std::span<const Feedback> feedback) {
  return Lowering(plain.graph, backends, options, {}).after(plain).run(feedback);
}

}  // namespace twinrun
