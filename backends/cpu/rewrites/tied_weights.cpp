#include "backends/cpu/rewrites/rewrites.h"
#include "ops/tensor/strided.h"
#include "runtime/core/minifloat.h"
#include "runtime/graph/kv_cache.h"

namespace twinrun::cpu {
namespace {

bool is_second_operand(const Wire* weights) {
  return std::ranges::any_of(weights->consumers, [&](const Node* reader) {
    return (reader->is("MatMul") || reader->is("HalfMatMul")) && reader->input(1) == weights;
  });
}

bool gathers_rows_of(const Node& node, const Wire* table) {
  return node.is("Gather") && node.input(0) == table && NodeView(node).int_attr("axis", 0) == 0 &&
         !node.input(1)->is_constant();
}

Outcome share_tied_weights(Patch& p) {
  Wire* table = p.input(0);
  if (!gathers_rows_of(p.node(), table)) return {};
  if (table->producer != nullptr && transposes_tied_weights(*table->producer)) {
    p.absorb(*table->producer);
    return p.add("twinrun::GatherColumns", {table->producer->input(0), p.input(1)});
  }
  const auto scores_words = [](const Node* reader) {
    return is_matrix_transpose(*reader) && is_second_operand(reader->output());
  };
  // Elsewhere the matmul has many rows, and is free to pack the table in a faster form.
  if (!is_stored_matrix(table) || std::ranges::none_of(table->consumers, scores_words) || !has_kv_cache(p.graph()))
    return {};
  return p.add("twinrun::GatherColumns", {table, p.input(1)}, {{"perm_b", Shape{1, 0}}});
}

}  // namespace

bool is_stored_matrix(const Wire* wire) {
  return wire->is_constant() && wire->type.rank() == 2 && wire->type.constant()->size() > 0 &&
         (is_float32(wire) || is_half(wire->type.dtype));
}

bool is_matrix_transpose(const Node& node) {
  return node.is("Transpose") && node.input(0)->type.rank() == 2 && permutation_of(NodeView(node), 2) == Shape{1, 0};
}

bool transposes_tied_weights(const Node& node) {
  const Wire* table = node.output();
  return is_matrix_transpose(node) && is_stored_matrix(node.input(0)) && is_second_operand(node.input(0)) &&
         table->use_count() == 1 && table->uses_as_output == 0 && gathers_rows_of(*table->consumers.front(), table);
}

Rewrite tied_weight_sharing() { return {"share-tied-weights", {pattern::op("Gather")}, share_tied_weights}; }

}  // namespace twinrun::cpu
