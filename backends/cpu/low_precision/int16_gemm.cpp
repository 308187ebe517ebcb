#include "backends/cpu/low_precision/int16_gemm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/conv/direct.h"
#include "backends/cpu/low_precision/int16_simd.h"
#include "backends/cpu/machine.h"
#include "ops/common/int16_scaling.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {
namespace {

int64_t columns_of(const Tensor& weights) { return weights.shape()[weights.rank() > 2 ? 0 : 1]; }

/// In elements. An odd number of cache lines keeps a tile's rows out of each other's cache sets.
int64_t int16_stride(int64_t k) {
  constexpr int64_t kInLine = kAlignment / sizeof(int16_t);
  return (ceil_div(k, kInLine) | 1) * kInLine;
}

bool is_unheld(float step) { return std::isnan(step); }

/// The weights in int16, column after column. A filter goes tap by tap, as a window does.
struct Int16Columns {
  explicit Int16Columns(const Tensor& weights)
      : steps(columns_of(weights)),
        k(weights.size() / std::ssize(steps)),
        stride(int16_stride(k)),
        scaled(TensorStorage::uninitialized(DType::i16, {std::ssize(steps), stride})) {
    constexpr int64_t kAtOnce = 16;
    const int64_t n = std::ssize(steps), channels = weights.shape()[1];
    const float* stored = weights.values<float>().data();
    parallel_for(ceil_div(n, kAtOnce), kAtOnce * k, [&](int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      std::vector<float> lines(kAtOnce * k);
      for (int64_t first = begin * kAtOnce; first < end * kAtOnce; first += kAtOnce) {
        const int64_t count = std::min(kAtOnce, n - first);
        if (weights.rank() == 2) simd::transpose(stored + first, n, lines.data(), k, k, count);
        for (int64_t i = 0, column = first; i < count; ++i, ++column) {
          if (weights.rank() > 2)
            simd::transpose(stored + column * k, k / channels, &lines[i * k], channels, channels, k / channels);
          steps[column] = simd::scale_to_int16(&lines[i * k], nullptr, k, &scaled.values<int16_t>()[column * stride]);
        }
      }
    });
  }

  /// For each term, the sum of its weights' squares over all columns, scaled to a mean of 1.
  std::vector<float> shares() const {
    std::vector<float> sums(k);
    for (int64_t column = 0; column < std::ssize(steps); ++column) {
      const int16_t* weights = &scaled.values<int16_t>()[column * stride];
      for (int64_t t = 0; t < k; ++t) sums[t] += static_cast<float>(weights[t] * weights[t]);
    }
    const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
    for (float& sum : sums) sum = total > 0 ? static_cast<float>(sum * static_cast<double>(k) / total) : 1;
    return sums;
  }

  std::vector<float> steps;
  int64_t k, stride;
  Tensor scaled;
};

}  // namespace

bool fits_int16(const Tensor& weights) {
  return weights.size() / columns_of(weights) <= kMostInt16Terms &&
         std::ranges::none_of(Int16Columns(weights).steps, is_unheld);
}

Int16Gemm::Int16Gemm(const Tensor& weights)
    : kernel_(*find_micro_kernel(DType::i16, DType::i16)),
      weights_(weights),
      k_(weights.size() / columns_of(weights)),
      packed_(PanelLayout(kernel_, ceil_div(k_, 2), columns_of(weights))),
      zeros_(packed_.columns) {
  Int16Columns columns(weights);
  packed_.pack({static_cast<const float*>(columns.scaled.data()), 1, columns.stride / 2}, packed_.data());
  shares_ = columns.shares();
  steps_ = std::move(columns.steps);
}

Int16Gemm::Slabs Int16Gemm::slabs_for(int64_t m) const {
  constexpr int64_t kLeastRows = 264;
  const int64_t stride = int16_stride(k_),
                rows = even_block(m, thread_count() * std::max(kLeastRows, kCachedWords / stride));
  return {m, rows, rows * (stride * sizeof(int16_t) + sizeof(float))};
}

void Int16Gemm::multiply(const GemmRows& a, const Slabs& slabs, const Epilogue& epilogue, std::byte* scratch) const {
  const int64_t m = slabs.m, slab = slabs.rows_in_each, stride = int16_stride(k_);
  auto* const scaled = reinterpret_cast<int16_t*>(scratch);
  auto* const steps = reinterpret_cast<float*>(scaled + slab * stride);
  for (int64_t top = 0; top < m; top += slab) {
    const int64_t rows = std::min(slab, m - top);
    scale_rows(a.from(top, 0), rows, scaled, steps);
    Epilogue own = epilogue.from(top, 0);
    own.scale = steps_.data();
    own.row_scale = steps;
    if (own.bias == nullptr) own.bias = zeros_.data();
    cpu::multiply({.kernel = kernel_,
                   .m = rows,
                   .a = {as_words(scaled), stride / 2},
                   .panels = packed_,
                   .b = packed_.data(),
                   .epilogue = own});
    redo_in_float32(a.from(top, 0), {steps, static_cast<size_t>(rows)}, epilogue.from(top, 0));
  }
}

void Int16Gemm::scale_rows(const GemmRows& a, int64_t m, int16_t* scaled, float* steps) const {
  parallel_for(m, k_, [&, stride = int16_stride(k_)](int64_t begin, int64_t end) {
    const DenormalsFlushed flushed;
    std::vector<float> window(a.taps != nullptr ? k_ : 0);
    for (int64_t row = begin; row < end; ++row) {
      const auto* line = reinterpret_cast<const float*>(a.row(row));
      for (int64_t at = 0; at < std::ssize(window); at += a.run_length)
        std::copy_n(line + a.taps[at], a.run_length, &window[at]);
      steps[row] =
          simd::scale_to_int16(window.empty() ? line : window.data(), shares_.data(), k_, scaled + row * stride);
    }
  });
}

void Int16Gemm::redo_in_float32(const GemmRows& a, std::span<const float> steps, const Epilogue& epilogue) const {
  for (auto first = std::ranges::find_if(steps, is_unheld); first != steps.end();) {
    std::call_once(has_floats_, [&] {
      floats_ = weights_.rank() > 2 ? pack_filters(weights_)
                                    : PackedMatrix({float32_micro_kernel(), k_, columns()},
                                                   simd::MatrixView{weights_.values<float>().data(), columns(), 1});
    });
    const auto end = std::find_if_not(first, steps.end(), is_unheld);
    const int64_t top = first - steps.begin();
    cpu::multiply({.kernel = float32_micro_kernel(),
                   .m = end - first,
                   .a = a.from(top, 0),
                   .panels = *floats_,
                   .b = floats_->data(),
                   .epilogue = epilogue.from(top, 0)});
    first = std::find_if(end, steps.end(), is_unheld);
  }
}

}  // namespace twinrun::cpu
