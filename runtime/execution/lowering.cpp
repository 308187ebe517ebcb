#include "runtime/execution/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/core/watch.h"
#include "runtime/execution/device.h"
#include "runtime/execution/requests.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

class Lowering {
 public:
  Lowering(Graph graph, const Backends& backends, const SessionOptions& options, const CompileHooks& hooks)
      : plan_{std::move(graph)},
        backends_(backends),
        options_(options),
        hooks_(hooks),
        shape_only_(shape_only_nodes(plan_.graph)),
        has_interpreter_(
            std::ranges::any_of(backends, [&](const auto& each) { return name_of(*each) == kInterpreter; })) {}

  Plan run() {
    for (const Wire* input : plan_.graph.inputs()) plan_.inputs.push_back(add_slot(input, Layout::plain));
    for (const Node& node : plan_.graph.nodes()) add_step(node);
    for (const GraphOutput& output : plan_.graph.outputs())
      plan_.outputs.push_back(slot_in(Layout::plain, nullptr, output.wire, output.wire->producer, nullptr));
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

  Slot add_slot(const Wire* wire, Layout layout, const Device* device = nullptr) {
    plan_.slots.push_back({wire, layout, layout == Layout::on_device ? device : nullptr});
    return wires_[wire].slots.emplace_back(static_cast<Slot>(plan_.slots.size()) - 1);
  }

  Slot first_slot(const Wire* wire) {
    const std::vector<Slot>& slots = wires_[wire].slots;
    return slots.empty() ? add_slot(wire, Layout::plain) : slots.front();
  }

  Slot slot_in(Layout layout, const Device* device, Wire* wire, const Node* needed_by, const Backend* consumer) {
    Slot source = first_slot(wire);
    for (Slot slot : wires_[wire].slots) {
      const SlotInfo& held = plan_.slots[slot];
      if (held.layout == layout && (layout != Layout::on_device || held.device == device)) return slot;
    }
    // Other layouts and devices meet in plain host memory.
    if (layout != Layout::plain) source = slot_in(Layout::plain, nullptr, wire, needed_by, consumer);
    const SlotInfo from = plan_.slots[source];
    const Backend& backend = layout == Layout::plain ? *wires_[wire].backend : *consumer;
    const Node& reorder = plan_.reorders.emplace_back(Node{.def = plan_.graph.ops().find("", "Identity", kNewestOpset),
                                                           .opset = kNewestOpset,
                                                           .inputs = {wire},
                                                           .outputs = {wire},
                                                           .sources = needed_by->sources});
    const bool downloads = from.layout == Layout::on_device;
    if (downloads && plan_.steps.back().kernel.device == from.device) plan_.steps.back().ends_downloads = false;
    plan_.steps.push_back({.node = &reorder,
                           .backend = name_of(backend),
                           .kernel = downloads                     ? make_copy_kernel(*from.device, /*uploads=*/false)
                                     : layout == Layout::on_device ? make_copy_kernel(*device, /*uploads=*/true)
                                                                   : backend.make_reorder(from.layout, layout),
                           .downloads = downloads,
                           .ends_downloads = downloads,
                           .inputs = {source},
                           .outputs = {add_slot(wire, layout, device)}});
    return plan_.steps.back().outputs[0];
  }

  const std::string& name_of(const Backend& backend) {
    std::string& name = backend_names_[&backend];
    if (name.empty()) name = backend.name();
    return name;
  }

  const Backend& choose_kernel(Step& step) {
    const Node& node = *step.node;
    std::vector<Layout> layouts;
    layouts.reserve(node.inputs.size());
    for (const Wire* input : node.inputs) {
      layouts.push_back(input != nullptr ? plan_.slots[first_slot(input)].layout : Layout::plain);
    }
    const KernelRequest request(node, layouts, forced_algorithm(node, options_, hooks_), step.depends_on_shapes_only);
    for (const auto& backend : backends_) {
      Offer offer;
      try {
        check_limits();
        offer = backend->make_kernel(request);
      } catch (const UsageError&) {
        throw;
      } catch (...) {
        rethrow_at(node);
      }
      if (offer.kernel) {
        step.backend = name_of(*backend);
        step.kernel = std::move(*offer.kernel);
        if (node.def->reads_only_shapes) step.kernel.input_layouts = layouts;
        return *backend;
      }
      if (!step.fallback_reason.empty()) step.fallback_reason += "; ";
      step.fallback_reason += message("{}: {}", name_of(*backend), offer.reason);
    }
    request.fail("no backend takes it, and fallback is off ({})", step.fallback_reason);
  }

  void add_step(const Node& node) {
    Step step{.node = &node, .may_fall_back = has_interpreter_, .depends_on_shapes_only = shape_only_.contains(&node)};
    const Backend& backend = choose_kernel(step);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Wire* input = node.inputs[i];
      step.inputs.push_back(input == nullptr ? -1
                            : node.def->reads_only_shapes
                                ? first_slot(input)
                                : slot_in(step.kernel.input_layout(i), step.kernel.device, input, &node, &backend));
    }
    for (const Wire* output : node.outputs) {
      // A scalar beside an image has no channels.
      const bool is_plain =
          output != nullptr && output->type.rank() == 0 && step.kernel.output_layout == Layout::channels_last;
      const Layout layout = is_plain ? Layout::plain : step.kernel.output_layout;
      step.outputs.push_back(output != nullptr ? add_slot(output, layout, step.kernel.device) : -1);
      if (output != nullptr) wires_[output].backend = &backend;
    }
    for (int packed : step.kernel.packed_inputs) {
      Wire* weights = node.inputs[packed];
      const bool is_spare = ++wires_[weights].packed_uses == weights->use_count() && weights->is_constant();
      if (is_spare && !hooks_.keeps_weights) weights->type.value = {};
    }
    plan_.steps.push_back(std::move(step));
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
  std::unordered_set<const Node*> shape_only_;
  std::unordered_map<const Wire*, WireState> wires_;
  std::unordered_map<const Backend*, std::string> backend_names_;
  bool has_interpreter_;
};

}  // namespace

Plan lower(Graph graph, const Backends& backends, const SessionOptions& options, const CompileHooks& hooks) {
  return Lowering(std::move(graph), backends, options, hooks).run();
}

}  // namespace twinrun
