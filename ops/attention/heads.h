// The two layouts of attention's operands: [batch, length, heads × head size] and [batch, heads, length, head size].
#pragma once

#include "ops/common/wiring.h"
#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The value of an attribute that counts heads.
int64_t head_count(const NodeView& node, std::string_view attribute);

/// A flag that is 0 or 1. Implementations disagree on any other value.
bool binary_attr(const NodeView& node, std::string_view attribute, bool fallback = false);

/// The four sizes of an input in either layout; the attribute counts the heads of one that has rank 3.
Dims head_dims(const ShapeContext& c, int input, std::string_view attribute);
/// The input with rank 4.
Tensor heads_of(const ShapeContext& c, int input, std::string_view attribute);
/// The reverse of `heads_of`, for a result of the given shape.
Tensor merged_heads(const Tensor& heads, const Shape& shape);

/// From rank 3 to [batch, length, heads, head size], which needs no copy.
Wire* separate_heads(Expansion& e, Wire* x, int64_t heads);
/// From rank 3 to rank 4, and back.
Wire* split_heads(Expansion& e, Wire* x, int64_t heads);
Wire* merge_heads(Expansion& e, Wire* x);

/// Expansions compute in at least float32, as sums and exponentials in 16 bits lose too much.
inline DType working_type(DType dtype) { return dtype == DType::f64 ? DType::f64 : DType::f32; }

}  // namespace twinrun
