// The CPU backend's rewrites. Each states the conditions under which its result means the same as its pattern.
#pragma once

#include <optional>
#include <vector>

#include "backends/common/simplifications.h"
#include "ops/fused/chain.h"
#include "runtime/graph/precisions.h"
#include "runtime/graph/rewriter.h"

namespace twinrun::cpu {

/// In the order in which they run.
std::vector<RewritePass> rewrite_passes(const HasKernel& has_kernel, const Precisions& precisions);

/// Computes in float32 what a model has in float16 or bfloat16.
Rewrite half_widening();
/// Moves products with quantized operands to operators that read those as they are.
RewritePass quantized_products();
/// Whether the node dequantizes stored weights that one of those may take.
bool dequantizes_weights(const Node& node);
/// Gives layers the precision that the user has asked for.
Rewrite precision_lowering(const Precisions& precisions);
/// Folds the conversions after a narrow product into it, and the residual between two of them.
RewritePass narrowing_fusions();
/// Sees through the Slices and Concats with which a graph updates parts of a tensor.
RewritePass slice_simplifications();
/// Finds the operators that exporters spell out: the normalizations, GELU and SiLU.
RewritePass compound_operators();
/// Folds what stands around a convolution into it.
RewritePass conv_fusions();
/// Folds what stands around a matrix product into it.
RewritePass matmul_fusions();
/// Folds an activation into the convolution or matrix product before it.
Rewrite activation_fusion();

/// Joins the two products of attention and what lies between them.
Rewrite attention_fusion();
/// Joins a convolution and the depthwise one after it.
Rewrite conv_pair_fusion();
/// Whether it would join these, of which `second` is the only reader of `first`.
bool pairs_up(const Node& first, const Node& second);
/// Packs a run-time matrix once for all the products that it is the weights of.
Rewrite shared_packing();
/// Joins elementwise operators, and the Slices that feed them.
Rewrite chain_fusion();

/// What a Slice keeps, if that is a constant interval of one axis whose size is known.
std::optional<Interval> interval_of(const Node& slice);

/// The value of a constant of one element, unless its rank could widen what it is combined with.
std::optional<double> scalar_beside(const Wire* constant, const Wire* other);

bool has_any(const Node& node, std::initializer_list<const char*> attributes);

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

/// Replaces any attribute of that name.
void set_attribute(Attributes& attributes, const std::string& name, Attribute value);

/// A Conv, MatMul or fused node, as the parts of a fused node that is yet to be added.
struct FusedNode {
  explicit FusedNode(const Node& node);
  Wire* add_to(Patch& patch) const;

  std::string op;
  std::vector<Wire*> inputs;  ///< At least four.
  Attributes attributes;
};

/// Says that `retyped` holds the value of `wire` in another type, so that verification can follow it step by step.
inline Wire* with_origin_of(const Wire* wire, Wire* retyped) {
  retyped->origin = wire->origin;
  return retyped;
}

}  // namespace twinrun::cpu
