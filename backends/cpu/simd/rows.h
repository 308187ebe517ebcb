// Vector code that works on a whole row of float32, on the calling thread. The output may be the input.
// Sums are in the same order on every instruction set.
#pragma once

#include <cstdint>
#include <span>

namespace twinrun::cpu::simd {

enum class Reduction : uint8_t { sum, sum_of_sizes, sum_of_squares, max, min };
/// NaN if any element is.
double reduce(Reduction kind, const float* x, int64_t count);

/// Whether any element is NaN or infinite.
bool has_non_finite(const float* x, int64_t count);

/// For `rows` rows that are not empty, `stride` apart.
void softmax(const float* x, float* y, int64_t count, int64_t rows, int64_t stride);
void log_softmax(const float* x, float* y, int64_t count, int64_t rows, int64_t stride);

/// y = the sum of `rows` rows, `stride` apart, added in their order.
void sum_columns(const float* x, int64_t stride, int64_t rows, float* y, int64_t count);

/// Row i of y is the bias, if there is one, plus the rows of x that `rows` lists from `starts[i]` to `starts[i + 1]`.
struct RowSums {
  int64_t width;
  const float* x;
  std::span<const int64_t> starts;
  const int64_t* rows;
  const float* bias;
  float* y;
  int64_t y_stride;
};
void add_up_rows(const RowSums& sums);

/// For rows of any elements of four bytes, which are too short for a call of memcpy.
void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns);

/// y[i × groups + group] = x[group × count + i], for each of some dense rows.
void interleave(const float* x, float* y, int64_t groups, int64_t count, int64_t rows);

/// to[column × to_stride + row] = from[row × from_stride + column], for any elements of four bytes.
void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns);

/// Element (i, j) is at `data[i × row_stride + j × column_stride]`. One of the two strides is 1.
struct MatrixView {
  const float* data;
  int64_t row_stride, column_stride;

  MatrixView transposed() const { return {data, column_stride, row_stride}; }
  MatrixView from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

/// Copies a matrix to rows that lie `stride` apart, and fills their last vector up with ones.
void pack_panel(const MatrixView& matrix, int64_t rows, int64_t columns, float* panel, int64_t stride);

/// The floats in a vector.
int64_t lanes();
/// The instruction set that all vector code uses.
const char* instruction_set();

}  // namespace twinrun::cpu::simd
