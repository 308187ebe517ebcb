#pragma once

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The shape of NumPy's matmul. Fails in the node's name if the operands do not fit.
Dims matmul_dims(const ShapeContext& c, const Dims& a, const Dims& b);

/// For a matmul whose first input ends in the axis that is summed over.
double matmul_flops(const ShapeContext& c);

class ErrorContext;
struct Bounded;

/// What Gemm does before and after its matmul.
struct MatMulEnds {
  bool transposes_a = false, transposes_b = false;
  double alpha = 1, beta = 1;
  const Bounded* addend = nullptr;
};

/// The error rule of a node whose output is this matmul of floats.
void bound_matmul(ErrorContext& c, const Bounded& a, const Bounded& b, const MatMulEnds& ends);

}  // namespace twinrun
