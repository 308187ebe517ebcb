// Functions of vectors, compiled once for each of Highway's targets.
// Every function gives the right result for infinities, and NaN for NaN.
#if defined(TWINRUN_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_SIMD_MATH_INL_H
#undef TWINRUN_SIMD_MATH_INL_H
#else
#define TWINRUN_SIMD_MATH_INL_H
#endif

#include <cmath>
#include "backends/cpu/simd/interleaved-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// Here and below, V is a Vector or a Four of them.
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, float highest, float next, Rest... rest) {
  V sum = each::MulAdd(splat(highest), x, splat(next));
  ((sum = each::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

HWY_INLINE Vector max_or_nan(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Vector min_or_nan(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }

/// A NaN stays one.
template <class V>
HWY_INLINE V at_least(V x, Vector low) {
  return each::MaxOrSecond(low, x);
}
template <class V>
HWY_INLINE V at_most(V x, Vector high) {
  return each::MinOrSecond(high, x);
}
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) { return at_most(at_least(x, low), high); }

/// Below this, the exponential is not a normal number.
constexpr float kLeastExponent = -87.3F;

/// For x from kLeastExponent to 88, and infinite at 88.7. The polynomial is a least-squares fit, good to 1e-8.
template <class V>
HWY_INLINE V exp_in_range(V x) {
  // Adding this rounds to a whole number, and leaves that number plus the exponent's bias in the low bits.
  const Vector shifter = splat(0x1.8p23F + 127);
  const V shifted = each::MulAdd(x, splat(1.44269504F), shifter);
  const V power = each::Sub(shifted, shifter);
  const V rest = each::NegMulAdd(power, splat(1.42860682e-6F), each::NegMulAdd(power, splat(0.693145752F), x));
  const V scale = each::AsExponent(shifted);
  return each::Mul(
      polynomial(rest, 0.00137503731F, 0.00836680098F, 0.0416693097F, 0.166665376F, 0.499999905F, 1.0F, 1.0F), scale);
}

/// 2 to the power of x × factor, which lies from -127 to 127; 0 at the low end. The
/// polynomial is a fit, good to 1e-7.
template <class V>
HWY_INLINE V power_of_two(V x, Vector factor) {
  const Vector shifter = splat(0x1.8p23F + 127);
  const V shifted = each::MulAdd(x, factor, shifter);
  const V rest = each::MulSub(x, factor, each::Sub(shifted, shifter));
  const V scale = each::AsExponent(shifted);
  return each::Mul(polynomial(rest, 0.00132647269F, 0.00967151321F, 0.0555073375F, 0.240222421F, 0.693146978F, 1.0F),
                   scale);
}

/// The weight of a score that lies -x below the largest, for a softmax that divides by the total later.
template <class V>
HWY_INLINE V weight_of(V x) {
  return power_of_two(at_least(x, splat(-88)), splat(1.44269504F));
}

/// For x ≤ 0. Results below the normal range become 0: making them would stall the processor.
template <class V>
HWY_INLINE V exp_of_negative(V x) {
  const auto vanishes = each::Lt(x, splat(kLeastExponent));
  return each::IfThenZeroElse(vanishes, exp_in_range(each::IfThenZeroElse(vanishes, x)));
}

HWY_INLINE Vector exp(Vector x) {
  const auto is_extreme = hn::Gt(hn::Abs(x), splat(-kLeastExponent));
  if (hn::AllFalse(kFloats, is_extreme)) return exp_in_range(x);
  const Vector root = exp_in_range(clamp(hn::Mul(x, splat(0.5F)), splat(-80), splat(80)));
  return hn::IfThenElse(is_extreme, hn::Mul(root, root), exp_in_range(hn::IfThenZeroElse(is_extreme, x)));
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V small = exp_of_negative(each::Neg(each::Abs(x)));
  return each::Div(each::IfThenElse(each::Lt(x, splat(0)), small, splat(1)), each::Add(splat(1), small));
}

/// x × sigmoid(gate). At the low end the exponential is infinite, and the sigmoid 0.
template <class V>
HWY_INLINE V gated(V x, V gate) {
  const V power = exp_in_range(at_most(at_least(each::Neg(gate), splat(-80)), splat(88.7F)));
  return each::Div(x, each::Add(power, splat(1)));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = each::Abs(x), square = each::Min(each::Mul(x, x), splat(1)),
          e = exp_of_negative(each::Mul(size, splat(-2)));
  const V series = each::Mul(size, polynomial(square, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F));
  const V quotient = each::Div(each::Sub(splat(1), e), each::Add(splat(1), e));
  return each::CopySignToAbs(each::IfThenElse(each::Lt(size, splat(0.25F)), series, quotient), x);
}

/// For z ≥ 0. The polynomial is a fit of erfc(z) × exp(z²) / t, good to a relative 7e-8.
template <class V>
HWY_INLINE V erfc_of_positive(V z) {
  const V t = each::Div(splat(1), each::MulAdd(z, splat(0.4F), splat(1)));
  const V scaled = polynomial(t, 0.041443383F, -0.141247819F, 0.0859128298F, 0.0857534298F, 0.0812896369F, 0.192737575F,
                              0.20205598F, 0.22641942F, 0.225635627F);
  return each::Mul(each::Mul(scaled, t), exp_of_negative(each::Neg(each::Mul(z, z))));
}

template <class V>
HWY_INLINE V erf(V x) {
  const V size = each::Abs(x), square = each::Min(each::Mul(x, x), splat(1));
  const V series = each::Mul(each::Mul(size, splat(1.12837917F)),
                             polynomial(square, -1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F));
  return each::CopySignToAbs(
      each::IfThenElse(each::Lt(size, splat(0.5F)), series, each::Sub(splat(1), erfc_of_positive(size))), x);
}

template <class V>
HWY_INLINE V gelu_of_any(V x) {
  const V tail = each::Mul(splat(0.5F), erfc_of_positive(each::Mul(each::Abs(x), splat(0.707106781F))));
  return each::Mul(x, each::IfThenElse(each::Lt(x, splat(0)), tail, each::Sub(splat(1), tail)));
}

/// The polynomial is a fit of the normal distribution's tail, as a power of 2. It is good to 5e-7 up to 2, where
/// most values lie, and to 7e-6 at its far end.
template <class V>
HWY_INLINE V gelu(V x) {
  constexpr float kFitted = 7;
  const V size = at_most(each::Abs(x), splat(kFitted));
  const V tail = power_of_two(polynomial(size, 1.62036817e-09F, -6.68619933e-08F, 1.20875495e-06F, -1.24756953e-05F,
                                         7.86703313e-05F, -0.000273602287F, -3.17242338e-05F, 0.00700293342F,
                                         -0.0524886772F, -0.459202379F, -1.15110672F, -1.0F),
                              splat(1));
  const V near = each::NegMulAdd(size, tail, at_least(x, splat(0)));
  const auto is_far = each::Lt(x, splat(-kFitted));
  return HWY_LIKELY(hn::AllFalse(kFloats, each::Any(is_far))) ? near : each::IfThenElse(is_far, gelu_of_any(x), near);
}

/// (1 + tanh(u)) / 2 is the sigmoid of 2u, which does not cancel.
template <class V>
HWY_INLINE V gelu_by_tanh(V x) {
  return gated(x, each::Mul(x, polynomial(each::Mul(x, x), 1.59576912F * 0.044715F, 1.59576912F)));
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
