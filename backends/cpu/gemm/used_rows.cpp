#include "backends/cpu/gemm/used_rows.h"

#include <algorithm>
#include <cstring>

#include "backends/common/fused/fused.h"
#include "backends/cpu/attention/masked_keys.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {
namespace {

/// Rows move within one matrix, in order, so threads can share only its columns.
template <class Body>
void for_each_strip(int64_t rows, int64_t columns, const Body& body) {
  constexpr int64_t kStrip = 64;
  parallel_for(ceil_div(columns, kStrip), rows * kStrip / 4, [&](int64_t begin, int64_t end) {
    body(begin * kStrip, (std::min(end * kStrip, columns) - begin * kStrip) * sizeof(float));
  });
}

void gather_rows(const float* from, std::span<const int64_t> rows, int64_t columns, float* to) {
  for_each_strip(std::ssize(rows), columns, [&](int64_t left, size_t bytes) {
    for (int64_t i = 0; i < std::ssize(rows); ++i)
      std::memmove(to + i * columns + left, from + rows[i] * columns + left, bytes);
  });
}

/// Moves the first rows of the matrix to these places, and leaves zeros in all others.
void spread_rows(float* matrix, std::span<const int64_t> rows, int64_t total, int64_t columns) {
  for_each_strip(total, columns, [&](int64_t left, size_t bytes) {
    for (int64_t row = total - 1, i = std::ssize(rows) - 1; row > i; --row) {
      float* to = matrix + row * columns + left;
      if (i >= 0 && rows[i] == row) {
        std::memcpy(to, matrix + i-- * columns + left, bytes);
      } else {
        std::memset(to, 0, bytes);
      }
    }
  });
}

}  // namespace

UsedRows::UsedRows(const PrepareContext& c, int64_t rows) : rows_(rows) {
  // A single position may be broadcast to any.
  if (!has_unused_rows(c) || c.shape(0)[1] == 1) return;
  const int64_t batch = c.shape(0)[0];
  length_ = c.shape(0)[1];
  has_mask_ = c.has_input(kFusedKeyMask);
  has_weights_ = c.has_input(kFusedRowWeights);
  mask_gap_ = c.float_attr("mask_gap");
  // What is broadcast another way says nothing about single positions.
  if (const Shape mask = has_mask_ ? c.shape(kFusedKeyMask) : Shape{};
      has_mask_ &&
      (mask.size() != 4 || (mask[0] != batch && mask[0] != 1) || mask[3] != length_ || element_count(mask) == 0))
    return;
  if (has_weights_ && c.shape(kFusedRowWeights) != Shape{batch, length_}) return;
  batch_ = batch;
  always_.resize(length_);
  const Shape& spans = c.ints_attr("used_positions");
  for (size_t i = 0; i < spans.size(); i += 2) {
    for (int64_t at = slice_position(spans[i], length_); at < slice_position(spans[i + 1], length_); ++at)
      always_[at] = 1;
  }
}

bool UsedRows::mark_unmasked(const Tensor& mask, Marks& used) const {
  const int64_t items = mask.shape()[0], each = mask.size() / items;
  const float* all = mask.values<float>().data();
  // Most masks bar no key for the last query, if only since they are causal.
  bool bars_any = false;
  for (int64_t item = 1; item <= items && !bars_any; ++item) {
    bars_any = simd::reduce(simd::Reduction::min, all + item * each - length_, length_) <= kMostMaskPeak - mask_gap_;
  }
  if (!bars_any) return false;
  for (int64_t start = 0; start < mask.size(); start += length_) {
    const float* row = all + start;
    if (start % each != 0 && std::memcmp(row, row - length_, length_ * sizeof(float)) == 0) continue;
    const double peak = simd::reduce(simd::Reduction::max, row, length_);
    if (!std::isfinite(peak)) return false;
    const double floor = std::abs(peak) <= kMostMaskPeak ? peak - mask_gap_ : -HUGE_VAL;
    for (int64_t item = start / each; item < batch_; item += items) {
      for (int64_t key = 0; key < length_; ++key) used[item * length_ + key] |= row[key] >= floor ? 1 : 0;
    }
  }
  return true;
}

bool UsedRows::multiply_some(const RunContext& r, const GemmRows& a, const Epilogue& epilogue,
                             const std::function<void(const GemmRows&, int64_t, const Epilogue&)>& gemm) const {
  Marks used(batch_ * length_);
  if (has_weights_) {
    std::ranges::transform(to_doubles(r.input(kFusedRowWeights)), used.begin(),
                           [](double weight) { return weight != 0; });
  }
  if (has_mask_ && !mark_unmasked(r.input(kFusedKeyMask), used)) return false;
  std::vector<int64_t> rows, starts;
  for (int64_t row = 0, each = rows_ / std::ssize(used); row < rows_; ++row) {
    if (used[row / each] == 0 && always_[row / each % length_] == 0) continue;
    rows.push_back(row);
    starts.push_back(row * a.stride);
  }
  // Moving the rows costs about as much as multiplying an eighth of them.
  const int64_t m = std::ssize(rows), columns = epilogue.result.stride;
  if (8 * m > 7 * rows_) return false;
  // Which of two NaNs a sum keeps may depend on the number of rows. Under a mask or weights, all data is finite.
  const auto is_odd = [&](int64_t start) {
    return simd::has_non_finite(reinterpret_cast<const float*>(a.data + start), a.stride);
  };
  if (!has_mask_ && !has_weights_ && std::ranges::any_of(starts, is_odd)) return false;

  float* const result = epilogue.result.row<float>(0);
  Epilogue dense = epilogue;
  std::shared_ptr<std::byte> own_addend;
  if (epilogue.addend.data != nullptr) {
    if (epilogue.addend.data != result) own_addend = allocate_bytes(m * columns * sizeof(float));
    float* const addend = own_addend ? reinterpret_cast<float*>(own_addend.get()) : result;
    gather_rows(epilogue.addend.row<float>(0), rows, columns, addend);
    dense.addend.data = addend;
  }
  if (m > 0) gemm({.data = a.data, .starts = starts.data()}, m, dense);
  spread_rows(result, rows, rows_, columns);
  return true;
}

}  // namespace twinrun::cpu
