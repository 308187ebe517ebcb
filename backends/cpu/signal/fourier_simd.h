// The fast Fourier transform of as many signals as a vector has lanes of float64.
#pragma once

#include <complex>
#include <cstdint>
#include <span>

namespace twinrun::cpu::simd {

/// Sample i is a vector of real parts and then one of imaginary parts, at `2 × lanes × i`. `roots` are the powers of
/// the root of unity, one for each sample, and the product of `factors` is their number. It works between `x` and
/// `spare`, and returns the one that holds the result.
double* transform_lanes(std::span<const int64_t> factors, std::span<const std::complex<double>> roots, double* x,
                        double* spare);

}  // namespace twinrun::cpu::simd
