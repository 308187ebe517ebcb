// Four vectors that go through a formula together, an operation at a time. A polynomial is one long chain of dependent
// instructions, and a processor cannot look far enough ahead to overlap it with the next vector's.
#if defined(TWINRUN_SIMD_INTERLEAVED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_SIMD_INTERLEAVED_INL_H
#undef TWINRUN_SIMD_INTERLEAVED_INL_H
#else
#define TWINRUN_SIMD_INTERLEAVED_INL_H
#endif

#ifdef __aarch64__
#include "backends/cpu/aarch64/instructions-inl.h"
#else
#include "backends/cpu/x86/instructions-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// Of vectors or of masks.
template <class T>
struct Four {
  T items[4];
};

/// Highway's operations, for single vectors or for a Four. Beside a Four, a single vector stands for each of them.
namespace each {

template <class T>
concept IsFour = requires(T four) { four.items; };

template <class T>
HWY_INLINE auto item(const T& operand, int index) {
  if constexpr (IsFour<T>) {
    return operand.items[index];
  } else {
    return operand;
  }
}

/// A float whose exponent field is the low bits of `x`.
template <class V>
HWY_INLINE V low_bits_as_exponent(V x) {
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), x)));
}

#define TWINRUN_FOR_EACH(Name, operation)                                                                     \
  template <class... Operands>                                                                                \
  HWY_INLINE auto Name(const Operands&... operands) {                                                         \
    if constexpr ((IsFour<Operands> || ...)) {                                                                \
      return Four<decltype(operation(item(operands, 0)...))>{                                                 \
          {operation(item(operands, 0)...), operation(item(operands, 1)...), operation(item(operands, 2)...), \
           operation(item(operands, 3)...)}};                                                                 \
    } else {                                                                                                  \
      return operation(operands...);                                                                          \
    }                                                                                                         \
  }
TWINRUN_FOR_EACH(Abs, hn::Abs)
TWINRUN_FOR_EACH(Add, hn::Add)
TWINRUN_FOR_EACH(AsExponent, low_bits_as_exponent)
TWINRUN_FOR_EACH(CopySignToAbs, hn::CopySignToAbs)
TWINRUN_FOR_EACH(Div, hn::Div)
TWINRUN_FOR_EACH(IfThenElse, hn::IfThenElse)
TWINRUN_FOR_EACH(IfThenZeroElse, hn::IfThenZeroElse)
TWINRUN_FOR_EACH(Lt, hn::Lt)
TWINRUN_FOR_EACH(MaxOrSecond, max_or_second)
TWINRUN_FOR_EACH(Min, hn::Min)
TWINRUN_FOR_EACH(MinOrSecond, min_or_second)
TWINRUN_FOR_EACH(Mul, hn::Mul)
TWINRUN_FOR_EACH(MulAdd, hn::MulAdd)
TWINRUN_FOR_EACH(MulSub, hn::MulSub)
TWINRUN_FOR_EACH(Neg, hn::Neg)
TWINRUN_FOR_EACH(NegMulAdd, hn::NegMulAdd)
TWINRUN_FOR_EACH(Sub, hn::Sub)
#undef TWINRUN_FOR_EACH

template <class Mask>
HWY_INLINE Mask Any(Mask mask) {
  return mask;
}
template <class Mask>
HWY_INLINE Mask Any(const Four<Mask>& masks) {
  return hn::Or(hn::Or(masks.items[0], masks.items[1]), hn::Or(masks.items[2], masks.items[3]));
}

}  // namespace each
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
