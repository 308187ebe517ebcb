#include "backends/cpu/rewrites/rewrites.h"

#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/elementwise/unary_function.h"

namespace twinrun::cpu {

namespace {

/// Such as an embedding table that also scores the words. Packing transposes it faster, and with no copy in between.
bool transposes_large_weights(const Node& node) {
  constexpr int64_t kLeastElements = 1 << 16;
  const Wire* result = node.output();
  const auto is_matmul = [&](const Node* reader) {
    return reader->is("MatMul") && reader->input(0) != result && reader->input(0)->type.rank() >= 2 &&
           !reader->input(0)->is_constant();
  };
  return node.is("Transpose") && node.input(0)->is_constant() && is_float32(result) && result->type.rank() == 2 &&
         node.input(0)->type.constant()->size() >= kLeastElements && result->use_count() == 1 &&
         result->uses_as_output == 0 && is_matmul(result->consumers.front());
}

}  // namespace

std::vector<RewritePass> rewrite_passes(const HasKernel& has_kernel, const Precisions& precisions) {
  // A lower precision starts from weights in float32.
  const bool keeps_halves = precisions.preferred == Arithmetic::f32 && precisions.layers.empty();
  const auto is_read_as_stored = [keeps_halves](const Patch& p) {
    return dequantizes_weights(p.node()) || transposes_large_weights(p.node()) || transposes_tied_weights(p.node()) ||
           (keeps_halves && transposes_half_weights(p));
  };
  return {
      joined({decoder_lowerings(),
              {tied_weight_sharing()},
              simplifications(has_kernel, is_read_as_stored),
              slice_simplifications(),
              {float16_widening(keeps_halves)}}),
      // Compound operators come before fusions, which would take their first and last nodes away.
      compound_operators(),
      joined({quantized_matmuls(),
              conv_fusions(suits_winograd),
              matmul_fusions(dequantizes_weights),
              {activation_fusion()}}),
      // The rest take fused nodes as they finally are. Weights that are still quantized have found no kernel.
      joined({{constant_folding([](const Patch& p) { return transposes_large_weights(p.node()); }), attention_fusion()},
              attention_operand_fusions(),
              channel_fusions()}),
      {precision_lowering(precisions), duplicate_merging()},
      joined({rounding_fusions(), {activation_fusion(), conv_pair_fusion()}}),
      {shared_packing()},
      {row_skipping()},
      {chain_fusion({.has_function = has_vector_function,
                     .most_links = simd::kMostInstructions,
                     .most_inputs = simd::kMostProgramInputs})}};
}

}  // namespace twinrun::cpu
