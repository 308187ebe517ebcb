#include "tools/verify/bounded_replay.h"

#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"
#include "tools/verify/lowered.h"

namespace twinrun {
namespace {

const Value* observed_of(const Node& node, const Wires& targets, const Computation& computation) {
  const auto position = static_cast<size_t>(std::ranges::find(targets, node.output()) - targets.begin());
  return position < computation.observed.size() ? &computation.observed[position] : nullptr;
}

/// Whether the nodes may spell out an activation, such as GELU, which a step can replace by the exact function.
bool holds_activation(const std::vector<const Node*>& nodes) {
  return std::ranges::any_of(nodes, [](const Node* node) { return node->is("Erf") || node->is("Tanh"); });
}

/// A lone 16-bit constant as the real number that it was rounded from, as 0.707 is from 1/√2. One with few digits,
/// such as 0.5 or 3, stands for itself.
Bounded before_rounding(Bounded constant, DType stored) {
  constexpr int kFewBits = 4;
  const double value = get_double(constant.value.tensor(), 0);
  int exponent = 0;
  const double digits = std::ldexp(std::frexp(value, &exponent), kFewBits);
  if (std::isfinite(value) && digits != std::floor(digits))
    constant.radii = uniform_radii(constant.value, 2 * Rounding(stored).unit * std::abs(value));
  return constant;
}

}  // namespace

BoundedReplay::Entry BoundedReplay::entry_of(const Wire* wire,
                                             const std::unordered_map<const Wire*, Entry>& computed) const {
  if (const Value* known = replay_->find(wire)) return {{*known}, /*varies=*/true};
  if (wire->producer == nullptr) return {{wire->type.value}};
  return computed.contains(wire) ? computed.at(wire) : remembered_.at(wire);
}

Bounded BoundedReplay::as_read(Bounded value, const Wire& wire, bool widens) const {
  if (!value.value.is_tensor() || !kFloats.contains({value.value.dtype(), wire.type.dtype})) return value;
  return retyped(*ops_, std::move(value), widens && is_half(wire.type.dtype) ? DType::f32 : wire.type.dtype);
}

/// Folded values keep their radii where that does no harm, since a rewrite may have combined constants in another
/// order. But no size or index among them can have tipped, and a step only after a sum, which may be rewritten.
std::vector<Bounded> BoundedReplay::evaluate(const Node& node, std::span<Entry> entries, bool varies, bool is_folded,
                                             const ErrorSetting& setting) {
  std::vector<const Bounded*> inputs(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) inputs[i] = node.inputs[i] != nullptr ? &entries[i].bounded : nullptr;
  if (!is_folded) return evaluate_bounded(node, inputs, setting);
  // A random node can be evaluated only once, since it would draw anew.
  std::vector<Bounded> results = is_pure(node) ? evaluate_bounded(node, inputs, setting) : std::vector<Bounded>{};
  if (results.empty() || std::ranges::any_of(results, &Bounded::is_unknown)) {
    for (Entry& entry : entries) entry.bounded = entry.varies ? entry.bounded : Bounded{entry.bounded.value};
    results = evaluate_bounded(node, inputs, setting);
  }
  const bool follows_sum =
      std::ranges::any_of(entries, [](const Entry& entry) { return entry.bounded.spread.sums > 0; });
  for (Bounded& result : results) {
    if (!varies && !follows_sum && result.tipping != Tipping::none) result = {result.value};
  }
  return results;
}

Derivation BoundedReplay::derive(const Wires& targets, const Computation& computation) {
  const std::vector<const Node*> nodes =
      cone_of(targets, [&](const Wire* wire) { return replay_->has(wire) || remembered_.contains(wire); });
  std::unordered_map<const Wire*, int> readers;
  for (const Wire* target : targets) ++readers[target];
  for (const Node* node : nodes) {
    for (const Wire* input : node->inputs) ++readers[input];
  }

  const bool has_exact_activation = computation.widens && holds_activation(nodes);
  Derivation derivation;
  ReplayServices services(replay_->draws());
  std::unordered_map<const Wire*, Entry> computed;
  for (const Node* node : nodes) {
    std::vector<Entry> entries(node->inputs.size());
    for (size_t i = 0; i < entries.size(); ++i) {
      if (node->inputs[i] != nullptr) entries[i] = entry_of(node->inputs[i], computed);
    }
    const bool varies =
        !node->def->reads_only_shapes && (!is_pure(*node) || std::ranges::any_of(entries, &Entry::varies));
    for (size_t i = 0; i < entries.size(); ++i) {
      const Wire* input = node->inputs[i];
      if (input == nullptr) continue;
      // Constants may have been folded before the step was widened.
      entries[i].bounded = as_read(std::move(entries[i].bounded), *input, computation.widens && varies);
      const Tensor* constant = input->type.constant();
      if (has_exact_activation && varies && is_half(input->type.dtype) && constant != nullptr && constant->size() == 1)
        entries[i].bounded = before_rounding(std::move(entries[i].bounded), input->type.dtype);
      if (--readers[input] == 0) computed.erase(input);
    }
    std::vector<Bounded> results =
        evaluate(*node, entries, varies, computation.reads_folded_values,
                 {ops_, &services, computation.methods->of(*node), observed_of(*node, targets, computation)});
    for (size_t i = 0; i < results.size(); ++i) {
      const Wire* output = node->outputs[i];
      if (output == nullptr) continue;
      if (output->consumers.size() > 1 && is_needed(output))
        remembered_.insert_or_assign(output, Entry{results[i], varies});
      if (readers.contains(output)) computed[output] = {std::move(results[i]), varies};
    }
    if (varies) derivation.nodes.push_back(node);
  }
  for (const Wire* target : targets) derivation.bounds.push_back(entry_of(target, computed).bounded);
  if (derivation.nodes.empty()) derivation.nodes = nodes;
  return derivation;
}

bool BoundedReplay::is_needed(const Wire* wire) const {
  const auto done = done_readers_.find(wire);
  return wire->uses_as_output > 0 || (done != done_readers_.end() ? done->second : 0) < wire->consumers.size();
}

void BoundedReplay::settle(const Wire* wire) {
  given_.insert(wire);
  remembered_.erase(wire);
  const auto is_settled = [&](const Wire* output) {
    return output == nullptr || given_.contains(output) || !is_needed(output);
  };
  for (Wires pending{wire}; !pending.empty();) {
    const Wire* next = pending.back();
    pending.pop_back();
    const Node* node = next->producer;
    // The graph's inputs stay, so that anything can be computed again after all.
    if (node == nullptr) continue;
    if (!is_needed(next)) {
      replay_->forget(next);
      remembered_.erase(next);
    }
    if (!std::ranges::all_of(node->outputs, is_settled) || !done_.insert(node).second) continue;
    for (const Wire* input : node->inputs) {
      if (input != nullptr && ++done_readers_[input] == input->consumers.size()) pending.push_back(input);
    }
  }
}

}  // namespace twinrun
