// Vector arithmetic on runs of float32, on the calling thread. The output may be an input.
#pragma once

#include <cstdint>
#include <span>

namespace twinrun::cpu::simd {

enum class Unary : uint8_t {
  abs,
  affine,  ///< alpha × x + beta
  ceil,
  clip,  ///< From alpha to beta.
  cos,
  cosh,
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

/// To `rows` runs of `count` elements, `stride` apart.
void apply(const UnaryFunction& function, const float* x, float* y, int64_t count, int64_t rows = 1,
           int64_t stride = 0);

enum class Binary : uint8_t { add, subtract, multiply, divide, max, min, prelu };

/// Element `i` of row `row` is `data[row * stride + i * step]`.
struct Operand {
  const float* data;
  int64_t step, stride = 0;
};

/// The steps are 0 or 1, and the rows of `y` are dense.
void combine(Binary kind, const Operand& a, const Operand& b, float* y, int64_t count, int64_t rows);
inline void combine(Binary kind, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y,
                    int64_t count) {
  combine(kind, {a, a_step}, {b, b_step}, y, count, 1);
}

inline constexpr int kMostInstructions = 16;
inline constexpr int kMostProgramInputs = 11;

/// An operand from 0 up is an input. -1 - N is the result of instruction N.
struct Instruction {
  bool is_binary;
  Binary binary;
  UnaryFunction unary;
  int a, b;
};

/// Runs the instructions on pieces that stay in the first-level cache. The last one's result goes to `y`, whose
/// rows are dense.
void run_program(std::span<const Instruction> program, const Operand* inputs, float* y, int64_t count, int64_t rows);

}  // namespace twinrun::cpu::simd
