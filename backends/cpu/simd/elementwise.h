// Vector arithmetic on runs of float32, on the calling thread. The output may be an input.
#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

enum class Unary : uint8_t {
  abs,
  affine,  ///< alpha × x + beta
  ceil,
  clip,  ///< From alpha to beta.
  cos,
  cube,
  elu,
  erf,
  exp,
  floor,
  gelu,
  gelu_by_tanh,
  hard_sigmoid,
  hard_swish,
  leaky_relu,
  log,
  negate,
  reciprocal,
  relu,
  round,
  sigmoid,
  sin,
  softplus,
  sqrt,
  square,
  swish,
  tanh,
};

struct UnaryFunction {
  Unary kind;
  float alpha = 0;
  float beta = 0;
};

void apply(const UnaryFunction& function, const float* x, float* y, int64_t count);

enum class Binary : uint8_t { add, subtract, multiply, divide, max, min, prelu };

/// An operand whose step is 0 is one number; otherwise the step is 1.
void combine(Binary kind, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y, int64_t count);

}  // namespace twinrun::cpu::simd
