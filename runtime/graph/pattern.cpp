#include "runtime/graph/pattern.h"

#include <algorithm>
#include <cmath>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/minifloat.h"

namespace twinrun {
namespace {

constexpr double kScalarTolerance = 2.4e-7;

bool is_scalar_near(const Wire& wire, double value) {
  const Tensor* tensor = wire.type.constant();
  const double tolerance = wire.stored_as != DType::undefined ? epsilon_of(wire.stored_as) / 2 : kScalarTolerance;
  return tensor != nullptr && tensor->size() == 1 && tensor->rank() <= 1 && kNumbers.contains(tensor->dtype()) &&
         std::abs(get_double(*tensor, 0) - value) <= tolerance * std::abs(value);
}

std::vector<Match> extend(const Pattern& pattern, Wire* wire, Match match);

std::vector<Match> extend_over_node(const Pattern& pattern, Node& node, Match match) {
  if (!node.is(pattern.op) || node.inputs.size() < pattern.inputs.size()) return {};
  if (std::ranges::find(match.nodes, &node) == match.nodes.end()) match.nodes.push_back(&node);
  const bool commutes = pattern.inputs.size() == 2 && (node.is("Add") || node.is("Mul"));
  std::vector<Match> found;
  for (size_t swapped = 0; swapped <= (commutes ? 1 : 0); ++swapped) {
    std::vector<Match> partial{match};
    for (size_t i = 0; i < pattern.inputs.size(); ++i) {
      std::vector<Match> longer;
      for (Match& so_far : partial) {
        std::ranges::move(extend(pattern.inputs[i], node.inputs[i ^ swapped], std::move(so_far)),
                          back_inserter(longer));
      }
      partial = std::move(longer);
    }
    std::ranges::move(partial, back_inserter(found));
  }
  return found;
}

std::vector<Match> extend(const Pattern& pattern, Wire* wire, Match match) {
  if (wire == nullptr) return {};
  if (!pattern.name.empty()) {
    if (const Wire* bound = match.find(pattern.name)) return bound == wire ? std::vector{match} : std::vector<Match>{};
    match.wires.emplace_back(pattern.name, wire);
  }
  switch (pattern.kind) {
    case Pattern::Kind::any: match.leaves.push_back(wire); break;
    case Pattern::Kind::scalar:
      if (!is_scalar_near(*wire, pattern.value)) return {};
      break;
    case Pattern::Kind::op:
      if (wire->producer == nullptr || wire->producer->output() != wire) return {};
      return extend_over_node(pattern, *wire->producer, std::move(match));
  }
  return {std::move(match)};
}

}  // namespace

Wire* Match::find(std::string_view name) const {
  for (const auto& [key, wire] : wires) {
    if (key == name) return wire;
  }
  return nullptr;
}

const Wire* Match::escaping_value() const {
  const auto is_outside = [&](const Node* node) { return std::ranges::find(nodes, node) == nodes.end(); };
  for (size_t i = 1; i < nodes.size(); ++i) {
    for (const Wire* output : nodes[i]->outputs) {
      if (output == nullptr) continue;
      const bool is_leaf = std::ranges::find(leaves, output) != leaves.end();
      if (is_leaf || output->uses_as_output > 0 || std::ranges::any_of(output->consumers, is_outside)) return output;
    }
  }
  return nullptr;
}

std::vector<Match> find_matches(const Pattern& pattern, Node& root) {
  if (pattern.kind != Pattern::Kind::op) return {Match{.nodes = {&root}}};
  return root.is(pattern.op) ? extend(pattern, root.output(), {}) : std::vector<Match>{};
}

}  // namespace twinrun
