#include "backends/cpu/simd/recurrent.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/recurrent.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// A tile's sums stay in registers: four vectors for each of its rows.
constexpr int kTileVectors = 4;
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 ? 6 : 2;

struct PanelProduct {
  const float* x;
  int64_t depth;
  const float* panel;
  float* y;
  int64_t columns, y_stride;
};

template <int Rows>
HWY_INLINE void multiply_tile(const PanelProduct& p, int64_t row, int64_t column) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kFloats));
  const float* weights = p.panel + column;
  const float* x = p.x + row * p.depth;
  Vector sums[Rows][kTileVectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops a vector type's attributes.
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * kTileVectors; ++i) {
    sums[i / kTileVectors][i % kTileVectors] = hn::Load(kFloats, weights + i % kTileVectors * lanes);
  }
  for (int64_t k = 0; k < p.depth; ++k) {
    weights += kPanelWidth;
    HWY_UNROLL(24)
    for (int i = 0; i < Rows * kTileVectors; ++i) {
      Vector& sum = sums[i / kTileVectors][i % kTileVectors];
      sum = hn::MulAdd(splat(x[i / kTileVectors * p.depth + k]), hn::Load(kFloats, weights + i % kTileVectors * lanes),
                       sum);
    }
  }
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * kTileVectors; ++i) {
    const int64_t at = column + i % kTileVectors * lanes;
    if (at < p.columns) {
      hn::StoreN(sums[i / kTileVectors][i % kTileVectors], kFloats, p.y + (row + i / kTileVectors) * p.y_stride + at,
                 p.columns - at);
    }
  }
}

template <int Rows>
void multiply_rows(const PanelProduct& p, int64_t row, int64_t end) {
  const auto width = static_cast<int64_t>(kTileVectors * hn::Lanes(kFloats));
  for (; row + Rows <= end; row += Rows) {
    for (int64_t column = 0; column < p.columns; column += width) multiply_tile<Rows>(p, row, column);
  }
  if constexpr (Rows > 1) {
    if (row < end) multiply_rows<Rows - 1>(p, row, end);
  }
}

void panel_product(const float* x, int64_t rows, int64_t depth, const float* panel, float* y, int64_t columns,
                   int64_t y_stride) {
  multiply_rows<kTileRows>({x, depth, panel, y, columns, y_stride}, 0, rows);
}

template <class Part>
HWY_INLINE Vector gate_sum(const GateSums& sums, int64_t gate, Part part) {
  return hn::Add(part.load(sums.from_input + gate * sums.hidden), part.load(sums.from_state + gate * sums.hidden));
}

void lstm_gates(const GateSums& sums, float* h, float* memory) {
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    const Vector admitted = hn::Mul(sigmoid(gate_sum(sums, 0, part)), tanh(gate_sum(sums, 3, part)));
    part.store(hn::MulAdd(sigmoid(gate_sum(sums, 2, part)), part.load(memory), admitted), memory);
  });
  // Two loops, as one would be a chain too long for the processor to overlap with the next.
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    part.store(hn::Mul(sigmoid(gate_sum(sums, 1, part)), tanh(part.load(memory))), h);
  });
}

void gru_reset_gate(const GateSums& sums, const float* h, float* reset_h) {
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    part.store(hn::Mul(sigmoid(gate_sum(sums, 1, part)), part.load(h)), reset_h);
  });
}

void gru_gates(const GateSums& sums, bool resets_last, float* h) {
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    const Vector reset = resets_last ? sigmoid(gate_sum(sums, 1, part)) : splat(1);
    const Vector candidate = tanh(
        hn::MulAdd(reset, part.load(sums.from_state + 2 * sums.hidden), part.load(sums.from_input + 2 * sums.hidden)));
    const Vector kept = sigmoid(gate_sum(sums, 0, part));
    part.store(hn::MulAdd(kept, part.load(h), hn::Mul(hn::Sub(splat(1), kept), candidate)), h);
  });
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(panel_product);
HWY_EXPORT(lstm_gates);
HWY_EXPORT(gru_reset_gate);
HWY_EXPORT(gru_gates);

void multiply_panel(const float* x, int64_t rows, int64_t depth, const float* panel, float* y, int64_t columns,
                    int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(panel_product)(x, rows, depth, panel, y, columns, y_stride);
}

void lstm_step(const GateSums& sums, float* h, float* memory) { HWY_DYNAMIC_DISPATCH(lstm_gates)(sums, h, memory); }

void gru_reset(const GateSums& sums, const float* h, float* reset_h) {
  HWY_DYNAMIC_DISPATCH(gru_reset_gate)(sums, h, reset_h);
}

void gru_step(const GateSums& sums, bool resets_last, float* h) {
  HWY_DYNAMIC_DISPATCH(gru_gates)(sums, resets_last, h);
}

}  // namespace twinrun::cpu::simd
#endif
