// Fusions that any backend can use. Each states the conditions under which its result means the same as its pattern.
// They make the operators of backends/common/fused.
#pragma once

#include "backends/common/simplifications.h"
#include "runtime/graph/rewriter.h"

namespace twinrun {

/// Sees through the Slices and Concats with which a graph updates parts of a tensor.
RewritePass slice_simplifications();
/// Finds the operators that exporters spell out: the normalizations, GELU and SiLU.
RewritePass compound_operators();
/// Folds what stands around a convolution into it. `wants_recipe` says whose new filters come with a FilterRecipe.
RewritePass conv_fusions(NodeTest wants_recipe);
/// Folds what stands around a matmul into it. `gives_weights` says whether the backend packs a node's result as it does
/// a constant, and may be null.
RewritePass matmul_fusions(NodeTest gives_weights);
/// Folds an activation into the epilogue of the convolution or matmul before it.
Rewrite activation_fusion();
/// Joins the two matmuls of attention and what lies between them.
Rewrite attention_fusion();
/// Turns the Attention operator into the same fused node, and lets a decoder's layers share their sizes and angles.
/// These must come before `decompose`. With `traces_all_sizes`, so do the layers of any other model.
RewritePass decoder_lowerings(bool traces_all_sizes = false);
/// Lets fused attention read its operands before they are transposed, widened or repeated.
RewritePass attention_operand_fusions();

/// What one FusedElementwise may hold.
struct ChainLimits {
  bool (*has_function)(std::string_view op);
  size_t most_links, most_inputs;
};
/// Joins elementwise operators, and the Slices that feed them.
Rewrite chain_fusion(const ChainLimits& limits);

}  // namespace twinrun
