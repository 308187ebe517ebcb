#include "backends/cpu/signal/fourier_simd.h"

#include <utility>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/signal/fourier_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<double, Floats> kDoubles;
constexpr int64_t kSignals = hn::MaxLanes(kDoubles);
using Doubles = hn::Vec<decltype(kDoubles)>;
using Roots = std::span<const std::complex<double>>;

struct Sample {
  Doubles real, imaginary;
};

HWY_INLINE Sample load(const double* x, int64_t at) {
  return {hn::LoadU(kDoubles, x + 2 * at * kSignals), hn::LoadU(kDoubles, x + (2 * at + 1) * kSignals)};
}

HWY_INLINE void store(Sample sample, double* x, int64_t at) {
  hn::StoreU(sample.real, kDoubles, x + 2 * at * kSignals);
  hn::StoreU(sample.imaginary, kDoubles, x + (2 * at + 1) * kSignals);
}

HWY_INLINE Sample plus(Sample a, Sample b) { return {hn::Add(a.real, b.real), hn::Add(a.imaginary, b.imaginary)}; }
HWY_INLINE Sample minus(Sample a, Sample b) { return {hn::Sub(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)}; }

HWY_INLINE Sample times(Sample a, std::complex<double> root) {
  const Doubles cosine = hn::Set(kDoubles, root.real()), sine = hn::Set(kDoubles, root.imag());
  return {hn::NegMulAdd(a.imaginary, sine, hn::Mul(a.real, cosine)),
          hn::MulAdd(a.real, sine, hn::Mul(a.imaginary, cosine))};
}

/// A pass of Stockham's form, which needs no reordering: `stride` interleaved transforms become `radix` times as many.
void split_by(int64_t radix, int64_t stride, Roots roots, const double* x, double* y) {
  const int64_t part = std::ssize(roots) / radix;
  for (int64_t first = 0; first < part; first += stride) {
    for (int64_t at = first; at < first + stride; ++at) {
      const auto put = [&](int64_t k, Sample sum) TWINRUN_INLINED {
        store(k == 0 ? sum : times(sum, roots[first * k]), y, at + first * (radix - 1) + k * stride);
      };
      if (radix == 4) {
        const Sample a = load(x, at), b = load(x, at + part), c = load(x, at + 2 * part), d = load(x, at + 3 * part);
        const Sample turned = times(minus(b, d), {0, roots[part].imag()});
        put(0, plus(plus(a, c), plus(b, d)));
        put(1, plus(minus(a, c), turned));
        put(2, minus(plus(a, c), plus(b, d)));
        put(3, minus(minus(a, c), turned));
        continue;
      }
      for (int64_t k = 0; k < radix; ++k) {
        Sample sum = load(x, at);
        for (int64_t j = 1, power = k; j < radix; ++j, power += power + k < radix ? k : k - radix)
          sum = plus(sum, times(load(x, at + j * part), roots[power * part]));
        put(k, sum);
      }
    }
  }
}

double* transform(std::span<const int64_t> factors, Roots roots, double* x, double* spare) {
  for (int64_t stride = 1; const int64_t radix : factors) {
    split_by(radix, stride, roots, x, spare);
    std::swap(x, spare);
    stride *= radix;
  }
  return x;
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(transform);

double* transform_lanes(std::span<const int64_t> factors, std::span<const std::complex<double>> roots, double* x,
                        double* spare) {
  return HWY_DYNAMIC_DISPATCH(transform)(factors, roots, x, spare);
}

}  // namespace twinrun::cpu::simd
#endif
