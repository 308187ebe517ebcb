#pragma once

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The shape of NumPy's matmul. Fails in the node's name if the operands do not fit.
Dims matmul_dims(const ShapeContext& c, const Dims& a, const Dims& b);

/// For a product whose first input ends in the axis that is summed over.
double matmul_flops(const ShapeContext& c);

}  // namespace twinrun
