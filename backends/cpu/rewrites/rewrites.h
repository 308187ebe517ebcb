// The rewrites that only the CPU backend has. Each states the conditions under which its result means the same as its
// pattern.
#pragma once

#include <optional>
#include <vector>

#include "backends/common/fusions/half_widening.h"
#include "backends/common/fusions/matching.h"
#include "runtime/graph/precisions.h"
#include "runtime/graph/rewriter.h"

namespace twinrun::cpu {

/// In the order in which they run.
std::vector<RewritePass> rewrite_passes(const HasKernel& has_kernel, const Precisions& precisions);

/// A constant matrix of float32 or of 16-bit floats that is not empty.
bool is_stored_matrix(const Wire* wire);
bool is_matrix_transpose(const Node& node);

/// Computes in float32 what a model has in float16 or bfloat16.
/// With `keeps_weights`, a decoder's matrices stay as they are.
Rewrite float16_widening(bool keeps_weights);
/// Whether the node transposes such a matrix for its matmul.
bool transposes_half_weights(const Patch& p);
/// Looks embeddings up in the packed weights of the matmul that scores the words with the same table.
Rewrite tied_weight_sharing();
/// Whether the node transposes those weights for that Gather.
bool transposes_tied_weights(const Node& node);
/// Moves matmuls with quantized operands to operators that read those as they are.
RewritePass quantized_matmuls();
/// Whether the node dequantizes stored weights that one of those may take.
bool dequantizes_weights(const Node& node);
/// Gives layers the precision that the user has asked for.
Rewrite precision_lowering(const Precisions& precisions);
/// Folds the conversions after a low-precision matmul or convolution into it, and the residual between two of them.
RewritePass rounding_fusions();
/// Finds channel shuffles, and joins a BatchNormalization that is not folded to its neighbours.
RewritePass channel_fusions();
/// Joins a convolution and the depthwise one after it.
Rewrite conv_pair_fusion();
/// Whether it would join these, of which `second` is the only reader of `first`.
bool pairs_up(const Node& first, const Node& second);
/// Packs a run-time matrix once for all the matmuls that it is the weights of.
Rewrite shared_packing();
/// Tells matmuls which rows of their results the model's outputs depend on. It needs a pass of its own.
Rewrite row_skipping();

/// A smaller scale, or one beyond its reciprocal, could overflow or vanish in a fused kernel.
inline constexpr double kLeastScale = 1e-15;

struct ByteParameters {
  DType dtype;
  double scale;
  int64_t zero_point;
  bool operator==(const ByteParameters&) const = default;
};

/// Of a QuantizeLinear or DequantizeLinear between float32 and bytes, if it has one constant, positive scale.
std::optional<ByteParameters> byte_parameters_of(const Node& node);

}  // namespace twinrun::cpu
