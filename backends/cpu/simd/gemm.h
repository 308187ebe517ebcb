// A float32 matrix product that needs no set-up for a shape, and so suits operands that change with every run.
#pragma once

#include <cstdint>
#include "backends/cpu/simd/panel.h"

namespace twinrun::cpu::simd {

/// c[m, n] = alpha × a[m, k] × b[k, n] + beta × c, on the calling thread, for k > 0. With a beta of 0, c is not read.
struct GemmCall {
  int64_t m, n, k;
  MatrixView a, b;
  float* c;
  int64_t c_stride;
  float alpha, beta;
};
void gemm(const GemmCall& call);

}  // namespace twinrun::cpu::simd
