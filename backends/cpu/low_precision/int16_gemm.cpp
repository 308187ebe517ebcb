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

bool is_unheld(float step) { return std::isnan(step); }

/// The weights in int16, column after column. A filter goes tap by tap, as a window does.
struct Int16Columns {
  explicit Int16Columns(const Tensor& weights)
      : steps(columns_of(weights)),
        k(weights.size() / std::ssize(steps)),
        stride(2 * copied_row_stride(ceil_div(k, 2))),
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

void Int16Gemm::multiply(const GemmRows& a, int64_t m, const RowSlabs& slabs, const Epilogue& epilogue,
                         std::byte* scratch) const {
  slabs.for_each(a, m, scratch, [&](const Slab& slab) {
    const int64_t top = slab.top, rows = slab.rows;
    float* const steps = slab.row_numbers;
    for_each_line(a.from(top, 0), rows, k_, [&](int64_t row, const float* line) {
      steps[row] =
          simd::scale_to_int16(line, shares_.data(), k_, reinterpret_cast<int16_t*>(slab.memory + row * slabs.stride));
    });
    std::vector<int64_t> unheld;
    for (int64_t row = 0; row < rows; ++row) {
      if (is_unheld(steps[row])) unheld.push_back(top + row);
    }
    // These come first, since the addend may be the result.
    const std::vector<float> exact = multiply_in_float32(a, unheld, epilogue);
    Epilogue own = epilogue.from(top, 0);
    own.scale = steps_.data();
    own.row_scale = steps;
    if (own.bias == nullptr) own.bias = zeros_.data();
    cpu::multiply({.kernel = kernel_,
                   .m = rows,
                   .a = {slab.memory, slabs.stride},
                   .panels = packed_,
                   .b = packed_.data(),
                   .epilogue = own,
                   .later = slab.next});
    for (int64_t i = 0; i < std::ssize(unheld); ++i)
      std::copy_n(&exact[i * columns()], columns(), epilogue.result.row<float>(unheld[i]));
  });
}

std::vector<float> Int16Gemm::multiply_in_float32(const GemmRows& a, std::span<const int64_t> rows,
                                                  Epilogue epilogue) const {
  if (rows.empty()) return {};
  std::call_once(has_floats_, [&] {
    floats_ = weights_.rank() > 2 ? pack_filters(weights_)
                                  : PackedMatrix({float32_micro_kernel(), k_, columns()},
                                                 simd::MatrixView{weights_.values<float>().data(), columns(), 1});
  });
  std::vector<float> results(rows.size() * columns());
  std::vector<int64_t> starts;
  for (int64_t row : rows) {
    if (epilogue.addend.data != nullptr)
      std::copy_n(epilogue.addend.row<float>(row), columns(), &results[starts.size() * columns()]);
    starts.push_back(a.row(row) - a.data);
  }
  epilogue.result = {results.data(), columns()};
  if (epilogue.addend.data != nullptr) epilogue.addend = {results.data(), columns()};
  GemmRows gathered = a;
  gathered.starts = starts.data();
  cpu::multiply({.kernel = float32_micro_kernel(),
                 .m = std::ssize(rows),
                 .a = gathered,
                 .panels = *floats_,
                 .b = floats_->data(),
                 .epilogue = epilogue});
  return results;
}

}  // namespace twinrun::cpu
