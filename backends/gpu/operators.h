#pragma once

#include "writer.h"

namespace twinrun::gpu {

using plugin::Offer;

/// `offer` throws to refuse, and names the role. Each role has one of the other functions.
struct Operator {
  Offer (*offer)(const NodeView&);
  /// Its result's strides, given those of input 0.
  std::optional<Strides> (*view)(const NodeView&, const Strides&) = nullptr;
  /// An expression for one element of its result.
  Code (*element)(Writer&, const NodeView&, const Code& index) = nullptr;
  /// A whole kernel, which hands each result to `Writer::finish`.
  Launch (*core)(Writer&, const NodeView&) = nullptr;
  /// For a node that runs alone.
  std::vector<Launch> (*pieces)(const plugin::Call&, const Hardware&) = nullptr;
};
using Operators = std::map<std::string, Operator>;

void add_attention(Operators& operators);
void add_convolutions(Operators& operators);
void add_elementwise_operators(Operators& operators);
void add_folds(Operators& operators);
void add_gathers(Operators& operators);
void add_matmuls(Operators& operators);
void add_pools(Operators& operators);
void add_resize(Operators& operators);
void add_views(Operators& operators);

/// Throws if there is none.
const Operator& operator_of(const NodeView& node);
inline Offer offer_of(const NodeView& node) { return operator_of(node).offer(node); }

/// Refuses a node unless its first `count` inputs, where given, are real, and it has one output.
inline void require_reals(const NodeView& node, size_t count) {
  for (size_t i = 0; i < count; ++i)
    require(!node.has_input(i) || is_real(node.input(i).dtype), "it computes only in float32 and 16-bit floats");
  require(node.output_count() == 1, "it gives only the first output");
}

/// A list that older opsets give as an attribute, and newer ones as an input that is asked for in host memory.
Sizes list_from(const NodeView& node, std::string_view attribute, size_t input);

/// Adds a fused node's addend to one of its sums, and applies its activation.
Code fused_epilogue(Writer& w, const NodeView& node, const Code& index, const Code& sum);

}  // namespace twinrun::gpu
