// A group is one kernel, which computes each element of its result from the group's inputs, with no value in memory
// on the way. It has at most one core, a fold or a product, whose results its other nodes finish one by one.
#include <algorithm>
#include <unordered_map>

#include "backends/common/device_plan/rewrites.h"
#include "backends/common/fusions/half_widening.h"
#include "backends/common/simplifications.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"
#include "runtime/graph/shape_work.h"

namespace twinrun {
namespace {

constexpr size_t kMostMembers = 40;
/// With more, a kernel's arguments could pass the 1,024 bytes that every device takes.
constexpr size_t kMostOperands = 20;
constexpr size_t kMostSiblings = 4;

/// Grows a group from its last node towards the inputs.
class GroupBuilder {
 public:
  GroupBuilder(const Node& root, const PartOf& part_of, const ShapeWork& shape_work)
      : root_(root), part_of_(part_of), shape_work_(shape_work) {
    if (root.def->is_view || part(root).role <= Role::alone || !fits(root)) return;
    join(root, kResult);
    for (size_t known = 0; known < joined_.size();) {
      known = joined_.size();
      for (size_t i = 0; i < joined_.size(); ++i) {
        for (const Wire* operand : joined_[i]->inputs) consider(operand);
      }
    }
  }

  /// In running order.
  std::vector<const Node*> members() const {
    std::vector<const Node*> ordered;
    add_in_order(&root_, ordered);
    return ordered;
  }

 private:
  /// Values of one frame are wanted at the same position, so each of their elements is computed once for it. A frame is
  /// named by the input at which it starts. Null is for a value that must lie in memory.
  using Frame = const void*;
  static constexpr Frame kResult = &kMostMembers;

  Part part(const Node& node) {
    const auto [entry, is_new] = parts_.try_emplace(&node);
    if (is_new && node.outputs.size() == 1 && !is_group(node) && !shape_work_.is_size_arithmetic(node))
      entry->second = part_of_(node);
    return entry->second;
  }

  Frame frame_of_use(const Node& reader, size_t input) {
    const auto member = frames_.find(&reader);
    if (member == frames_.end() || part(reader).role == Role::product || part(reader).takes_on_host(input))
      return nullptr;
    const Role role = part(reader).role;
    const Frame outer = role == Role::view && &reader != &root_ ? frame_of(*reader.output()) : member->second;
    const std::optional<Dims>& dims = reader.input(input)->type.dims;
    const bool keeps_position = reader.def->is_view || reader.is("Cast") ||
                                (role == Role::elementwise && dims && dims == reader.output()->type.dims);
    return outer == nullptr || keeps_position ? outer : static_cast<Frame>(&reader.inputs[input]);
  }

  /// Null unless only the group reads the value, and in one frame.
  Frame frame_of(const Wire& wire) {
    Frame frame = nullptr;
    if (wire.uses_as_output > 0) return nullptr;
    for (const Node* reader : wire.consumers) {
      for (size_t i = 0; i < reader->inputs.size(); ++i) {
        if (reader->inputs[i] != &wire) continue;
        const Frame own = frame_of_use(*reader, i);
        if (own == nullptr || (frame != nullptr && own != frame)) return nullptr;
        frame = own;
      }
    }
    return frame;
  }

  /// Whether the group stays within its limits, and wants no value both on the host and on the device.
  bool fits(const Node& node) {
    std::unordered_map<const Wire*, bool> is_for_host;
    std::vector<const Node*> nodes = joined_;
    nodes.push_back(&node);
    for (const Node* member : nodes) is_for_host[member->output()] = false;
    for (const Node* member : nodes) {
      for (size_t i = 0; i < member->inputs.size(); ++i) {
        const Wire* operand = member->inputs[i];
        const bool on_host = part(*member).takes_on_host(i);
        if (operand == nullptr || (on_host && operand->type.constant() != nullptr)) continue;
        if (is_for_host.try_emplace(operand, on_host).first->second != on_host) return false;
      }
    }
    const size_t on_device = std::ranges::count_if(is_for_host, [](const auto& entry) { return !entry.second; });
    return nodes.size() <= kMostMembers && on_device - nodes.size() <= kMostOperands;
  }

  /// `verify` takes what follows from shapes for exact, and a step's 16-bit values for unrounded, in all of a step.
  bool must_end_a_step(const Node& node) {
    const auto holds_floats = [](const Wire* wire) { return wire != nullptr && is_float(wire->type.dtype); };
    const bool rounds = part(node).role != Role::gather && std::ranges::any_of(node.inputs, holds_floats);
    return (rounds && shape_work_.follows_from_shapes(node) && !shape_work_.follows_from_shapes(root_)) ||
           (is_added_cast(node) && holds_halves(node.output()));
  }

  void consider(const Wire* operand) {
    const Node* node = operand != nullptr ? operand->producer : nullptr;
    if (node == nullptr || frames_.contains(node) || operand->type.constant() != nullptr) return;
    const Part own = part(*node);
    if (own.role <= Role::alone) return;
    // A view costs nothing, so each of its readers can have a copy.
    const Frame frame = own.role == Role::view ? nullptr : frame_of(*operand);
    if (own.role != Role::view && (frame == nullptr || must_end_a_step(*node))) return;
    if (own.is_core() && (has_core_ || frame != kResult)) return;
    if (fits(*node)) join(*node, frame);
  }

  void join(const Node& node, Frame frame) {
    frames_[&node] = frame;
    joined_.push_back(&node);
    has_core_ = has_core_ || part(node).is_core();
  }

  void add_in_order(const Node* node, std::vector<const Node*>& ordered) const {
    if (!frames_.contains(node) || std::ranges::count(ordered, node) > 0) return;
    for (const Wire* operand : node->inputs) add_in_order(operand != nullptr ? operand->producer : nullptr, ordered);
    ordered.push_back(node);
  }

  const Node& root_;
  const PartOf& part_of_;
  const ShapeWork& shape_work_;
  std::unordered_map<const Node*, Part> parts_;
  std::unordered_map<const Node*, Frame> frames_;
  std::vector<const Node*> joined_;
  bool has_core_ = false;
};

/// One that can run as soon as its first operand is there.
bool only_applies_weights(const Node& node) {
  const auto is_stored = [](const Wire* wire) { return wire == nullptr || wire->is_constant(); };
  return (node.is("MatMul") || node.is("FusedMatMul")) && node.output()->use_count() > 0 &&
         node.input(1)->type.rank() == 2 && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_stored) &&
         node.attribute("perm_a") == nullptr && node.attribute("perm_result") == nullptr;
}

Outcome fuse_siblings(const PartOf& part_of, Patch& p) {
  const auto is_sibling = [&](const Node& node) { return only_applies_weights(node) && part_of(node).is_core(); };
  if (!is_sibling(p.node())) return {};
  std::vector<const Node*> members{&p.node()};
  std::vector<Wire*> outputs{p.node().output()};
  for (const Node* reader : p.input(0)->consumers) {
    if (members.size() == kMostSiblings) break;
    if (reader->input(0) != p.input(0) || std::ranges::count(members, reader) > 0 || !is_sibling(*reader)) continue;
    members.push_back(reader);
    outputs.push_back(reader->output());
  }
  if (members.size() == 1) return {};
  if (const Node* view = p.input(0)->producer;
      view != nullptr && view->def->is_view && part_of(*view).role == Role::view)
    members.insert(members.begin(), view);
  const std::vector<Wire*> results = add_group(p, members, outputs);
  for (size_t i = 1; i < results.size(); ++i) p.graph().replace_uses(outputs[i], results[i]);
  return results.front();
}

}  // namespace

std::vector<Wire*> add_group(Patch& p, std::span<const Node* const> members, std::span<Wire* const> outputs) {
  Excerpt excerpt = excerpt_of(members, p.graph().ops(), outputs);
  for (const Node* member : members) {
    // A widening that several steps share stands for the first of them.
    if (!is_added_cast(*member)) p.absorb(*member);
  }
  const std::vector<Wire*> results =
      p.add_multiple("twinrun::FusedGroup", excerpt.inputs, static_cast<int>(outputs.size()),
                     {{"body", std::make_shared<const Graph>(std::move(excerpt.graph))}});
  for (size_t i = 0; i < results.size(); ++i) {
    // Later nodes know the old wire's symbols.
    results[i]->type = outputs[i]->type;
    results[i]->name = outputs[i]->name;
    results[i]->origin = outputs[i]->origin;
  }
  return results;
}

Rewrite sibling_fusion(const PartOf& part_of) {
  using namespace pattern;
  return {"fuse-sibling-matmuls", {op("MatMul"), op("FusedMatMul")}, std::bind_front(fuse_siblings, part_of)};
}

Rewrite group_fusion(const PartOf& part_of) {
  const auto shape_work = std::make_shared<std::optional<ShapeWork>>();
  const auto apply = [=](Patch& p) -> Outcome {
    const std::vector<const Node*> members = GroupBuilder(p.node(), part_of, shape_work->value()).members();
    return members.size() > 1 ? add_group(p, members, p.node().outputs) : Outcome{};
  };
  return {.name = "fuse-group",
          .patterns = {pattern::any()},
          .apply = apply,
          .survey = [=](const Graph& graph) { shape_work->emplace(graph); },
          .goes_backward = true};
}

}  // namespace twinrun
