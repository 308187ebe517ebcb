#include "backends/cpu/elementwise/elementwise_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/elementwise_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// These follow foreach_target.h, so that they are read once for each target.
#include <hwy/contrib/math/math-inl.h>
#include <algorithm>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_NOINLINE Vector lane_by_lane(Vector x, float (*function)(float)) {
  HWY_ALIGN float lanes[hn::MaxLanes(kFloats)];
  hn::Store(x, kFloats, lanes);
  for (size_t i = 0; i < hn::Lanes(kFloats); ++i) lanes[i] = function(lanes[i]);
  return hn::Load(kFloats, lanes);
}

/// Highway's functions are wrong outside their ranges, so such rare elements go through the C library. Their neighbours
/// do not, since an element's bits must not depend on those.
template <class Function>
HWY_INLINE Vector within_range(Vector x, float low, float high, const Function& function, float (*anywhere)(float)) {
  const auto is_within = hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high)));
  const Vector y = function(hn::IfThenElse(is_within, x, splat(1)));
  return HWY_LIKELY(hn::AllTrue(kFloats, is_within)) ? y : hn::IfThenElse(is_within, y, lane_by_lane(x, anywhere));
}

constexpr float kLargestAngle = 1000;

HWY_INLINE Vector log(Vector x) {
  return within_range(x, 1e-37F, 1e38F, [](Vector v) HWY_ATTR { return hn::CallLog(kFloats, v); }, ::logf);
}
HWY_INLINE Vector sin(Vector x) {
  // Highway's loses the sign of a zero.
  const auto sine = [](Vector v) HWY_ATTR { return hn::IfThenElse(hn::Eq(v, splat(0)), v, hn::CallSin(kFloats, v)); };
  return within_range(x, -kLargestAngle, kLargestAngle, sine, ::sinf);
}
HWY_INLINE Vector cos(Vector x) {
  return within_range(
      x, -kLargestAngle, kLargestAngle, [](Vector v) HWY_ATTR { return hn::CallCos(kFloats, v); }, ::cosf);
}

/// The root is squared last, so that the result overflows only where it must.
HWY_INLINE Vector cosh(Vector x) {
  const Vector root = exp(hn::Mul(hn::Abs(x), splat(0.5F))), half = hn::Mul(hn::Mul(root, splat(0.5F)), root);
  return hn::Add(half, hn::Div(splat(0.25F), half));
}

HWY_INLINE Vector softplus(Vector x) {
  return hn::Add(max_or_nan(x, splat(0)), hn::CallLog1p(kFloats, exp_of_negative(hn::Neg(hn::Abs(x)))));
}

HWY_INLINE Vector elu(Vector x, Vector alpha) {
  return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(alpha, hn::CallExpm1(kFloats, clamp(x, splat(-80), splat(0)))), x);
}

HWY_INLINE Vector leaky_relu(Vector x, Vector slope) {
  return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, slope), x);
}

/// For a long formula. The four vectors are neighbours, or come from four rows if those are short.
template <class Function>
HWY_INLINE void map_by_fours(const Function& function, const float* x, float* y, int64_t count, int64_t rows,
                             int64_t stride) {
  const auto map_four = [&](int64_t at, int64_t step) TWINRUN_INLINED {
    Four<Vector> four;
    HWY_UNROLL(4) for (int i = 0; i < 4; ++i) four.items[i] = Whole{at + i * step}.load(x);
    four = function(four);
    HWY_UNROLL(4) for (int i = 0; i < 4; ++i) Whole{at + i * step}.store(four.items[i], y);
  };
  const bool is_narrow = count < 8 * kLanes;
  for (int64_t row = 0; row < rows;) {
    const int64_t height = is_narrow && row + 4 <= rows ? 4 : 1, width = 4 / height * kLanes,
                  done = count / width * width;
    for (int64_t at = 0; at < done; at += width) map_four(row * stride + at, height > 1 ? stride : kLanes);
    for (const int64_t end = row + height; row < end; ++row) {
      const int64_t at = row * stride + done;
      for_each_vector(count - done, [&](auto part) HWY_ATTR { part.store(function(part.load(x + at)), y + at); });
    }
  }
}

void apply_function(const UnaryFunction& f, const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  const auto map = [&](const auto& function) TWINRUN_INLINED {
    for (int64_t at = 0; rows > 0; --rows, at += stride)
      for_each_vector(count, [&](auto part) HWY_ATTR { part.store(function(part.load(x + at)), y + at); });
  };
  const auto map_long = [&](const auto& function) HWY_ATTR { map_by_fours(function, x, y, count, rows, stride); };
  const Vector alpha = splat(f.alpha), beta = splat(f.beta), zero = splat(0), one = splat(1);
  switch (f.kind) {
    case Unary::abs: return map([](Vector v) HWY_ATTR { return hn::Abs(v); });
    case Unary::affine: return map([&](Vector v) HWY_ATTR { return hn::MulAdd(v, alpha, beta); });
    case Unary::ceil: return map([](Vector v) HWY_ATTR { return hn::Ceil(v); });
    case Unary::clip: return map([&](Vector v) HWY_ATTR { return clamp(v, alpha, beta); });
    case Unary::cos: return map([](Vector v) HWY_ATTR { return cos(v); });
    case Unary::cosh: return map([](Vector v) HWY_ATTR { return cosh(v); });
    case Unary::cube: return map([](Vector v) HWY_ATTR { return hn::Mul(hn::Mul(v, v), v); });
    case Unary::elu: return map([&](Vector v) HWY_ATTR { return elu(v, alpha); });
    case Unary::erf: return map_long([](auto v) TWINRUN_INLINED { return erf(v); });
    case Unary::exp: return map([](Vector v) HWY_ATTR { return exp(v); });
    case Unary::floor: return map([](Vector v) HWY_ATTR { return hn::Floor(v); });
    case Unary::gelu: return map_long([](auto v) TWINRUN_INLINED { return gelu(v); });
    case Unary::gelu_by_tanh: return map_long([](auto v) TWINRUN_INLINED { return gelu_by_tanh(v); });
    case Unary::hard_sigmoid:
      return map([&](Vector v) HWY_ATTR { return clamp(hn::MulAdd(v, alpha, beta), zero, one); });
    case Unary::hard_swish:
      return map([&](Vector v)
                     HWY_ATTR { return hn::Mul(v, clamp(hn::Mul(hn::Add(v, splat(3)), splat(1.0F / 6)), zero, one)); });
    case Unary::leaky_relu: return map([&](Vector v) HWY_ATTR { return leaky_relu(v, alpha); });
    case Unary::log: return map([](Vector v) HWY_ATTR { return log(v); });
    case Unary::negate: return map([](Vector v) HWY_ATTR { return hn::Neg(v); });
    case Unary::reciprocal: return map([&](Vector v) HWY_ATTR { return hn::Div(one, v); });
    case Unary::relu: return map([&](Vector v) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(v, zero), v); });
    case Unary::round: return map([](Vector v) HWY_ATTR { return hn::Round(v); });
    case Unary::sigmoid: return map_long([](auto v) TWINRUN_INLINED { return sigmoid(v); });
    case Unary::sin: return map([](Vector v) HWY_ATTR { return sin(v); });
    case Unary::softplus: return map([](Vector v) HWY_ATTR { return softplus(v); });
    case Unary::sqrt: return map([](Vector v) HWY_ATTR { return hn::Sqrt(v); });
    case Unary::square: return map([](Vector v) HWY_ATTR { return hn::Mul(v, v); });
    case Unary::swish:
      if (f.alpha == 1) return map_long([](auto v) TWINRUN_INLINED { return gated(v, v); });
      return map_long([&](auto v) TWINRUN_INLINED { return gated(v, each::Mul(v, alpha)); });
    case Unary::tanh: return map_long([](auto v) TWINRUN_INLINED { return tanh(v); });
  }
}

void combine_runs(Binary kind, const Operand& first, const Operand& second, float* y, int64_t count, int64_t rows) {
  const auto map = [=, a = first, b = second](const auto& function) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      const float *u = a.data + row * a.stride, *v = b.data + row * b.stride;
      const Vector one_u = splat(*u), one_v = splat(*v);
      for_each_vector(count, [&](auto part) TWINRUN_INLINED {
        part.store(function(a.step == 0 ? one_u : part.load(u), b.step == 0 ? one_v : part.load(v)), y + row * count);
      });
    }
  };
  switch (kind) {
    case Binary::add: return map([](Vector u, Vector v) HWY_ATTR { return hn::Add(u, v); });
    case Binary::subtract: return map([](Vector u, Vector v) HWY_ATTR { return hn::Sub(u, v); });
    case Binary::multiply: return map([](Vector u, Vector v) HWY_ATTR { return hn::Mul(u, v); });
    case Binary::divide: return map([](Vector u, Vector v) HWY_ATTR { return hn::Div(u, v); });
    case Binary::max: return map([](Vector u, Vector v) HWY_ATTR { return max_or_nan(u, v); });
    case Binary::min: return map([](Vector u, Vector v) HWY_ATTR { return min_or_nan(u, v); });
    case Binary::prelu: return map([](Vector u, Vector v) HWY_ATTR { return leaky_relu(u, v); });
  }
}

constexpr int64_t kPiece = 512;

struct Piece {
  int64_t top, left, rows, count;
};

void run_on_piece(std::span<const Instruction> program, const Operand* inputs, const Piece& piece, float* y) {
  HWY_ALIGN float results[kMostInstructions][kPiece], gathered[2][kPiece];
  const auto [top, left, rows, count] = piece;
  // A unary function needs dense rows, and a binary one steps of 0 or 1.
  const auto operand = [&](int number, float* spare, bool is_binary) -> Operand {
    if (number < 0) return {results[-1 - number], 1, count};
    Operand x = inputs[number];
    x.data += top * x.stride + left * x.step;
    if (is_binary ? x.step == 0 || x.step == 1 : x.step == 1 && (rows == 1 || x.stride == count)) return x;
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = x.data + row * x.stride;
      float* to = spare + row * count;
      if (x.step == 1) for_each_vector(count, [&](auto part) HWY_ATTR { part.store(part.load(from), to); });
      for (int64_t i = 0; i < count && x.step != 1; ++i) to[i] = from[i * x.step];
    }
    return {spare, 1, count};
  };
  for (size_t i = 0; i < program.size(); ++i) {
    const Instruction& instruction = program[i];
    float* result = i + 1 < program.size() ? results[i] : y;
    const Operand a = operand(instruction.a, gathered[0], instruction.is_binary);
    if (instruction.is_binary) {
      combine_runs(instruction.binary, a, operand(instruction.b, gathered[1], true), result, count, rows);
    } else {
      apply_function(instruction.unary, a.data, result, rows * count, 1, 0);
    }
  }
}

void run_instructions(std::span<const Instruction> program, const Operand* inputs, float* y, int64_t count,
                      int64_t rows) {
  const int64_t height = std::max<int64_t>(1, kPiece / count);
  for (int64_t top = 0; top < rows; top += height) {
    for (int64_t left = 0; left < count; left += kPiece) {
      run_on_piece(program, inputs, {top, left, std::min(height, rows - top), std::min(kPiece, count - left)},
                   y + top * count + left);
    }
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(apply_function);
HWY_EXPORT(combine_runs);
HWY_EXPORT(run_instructions);

void run_program(std::span<const Instruction> program, const Operand* inputs, float* y, int64_t count, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(run_instructions)(program, inputs, y, count, rows);
}

void apply(const UnaryFunction& function, const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(apply_function)(function, x, y, count, rows, stride);
}

void combine(Binary kind, const Operand& a, const Operand& b, float* y, int64_t count, int64_t rows) {
  if (count > 0) HWY_DYNAMIC_DISPATCH(combine_runs)(kind, a, b, y, count, rows);
}

}  // namespace twinrun::cpu::simd
#endif
