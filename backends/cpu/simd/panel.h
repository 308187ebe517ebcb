// The inner routine of all our own products and convolutions: some rows times one narrow panel of columns.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/finish.h"

namespace twinrun::cpu::simd {

/// Rows are multiplied this many at a time.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMostPanelWidth = 64;
/// A panel of this depth and the next one share the second-level cache with the rows that pass over them.
inline constexpr int64_t kMostPanelDepth = 512;

/// A matrix of fewer floats is likely to be in that cache already.
inline constexpr int64_t kCachedFloats = 1 << 17;

/// The floats in a vector, and the most columns in a panel.
int64_t lanes();
int64_t panel_width();

/// Element (i, j) is at `data[i × row_stride + j × column_stride]`. One of the two strides is 1.
struct MatrixView {
  const float* data;
  int64_t row_stride, column_stride;

  MatrixView transposed() const { return {data, column_stride, row_stride}; }
  MatrixView from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

/// Copies columns of `b` to rows that lie `stride` apart, filling their last vector up.
void pack_panel(const MatrixView& b, int64_t depth, int64_t columns, float* panel, int64_t stride);

/// The left operand. Element (i, k) is at `data[start of row i + taps[k]]`, so a row can be a convolution's window.
struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
  /// Replaces the stride, unless it is null.
  const int64_t* starts = nullptr;
  /// Null for 0, 1, 2 and so on.
  const int64_t* taps = nullptr;

  Rows from(int64_t row, int64_t k) const {
    return {data + (starts != nullptr ? 0 : row * stride) + (taps != nullptr ? 0 : k), stride,
            starts != nullptr ? starts + row : nullptr, taps != nullptr ? taps + k : nullptr};
  }
};

/// Memory that will be read next: `runs` runs of `length` floats, `stride` apart. It need not exist.
struct Upcoming {
  const float* start = nullptr;
  int64_t length = 0, runs = 1, stride = 0;
};

/// c[rows, columns] = finish(alpha × a[rows, depth] × b[depth, columns] + beta × c), for no more columns than a panel
/// has. The rows of b are read in whole vectors. With a beta of 0, c is not read.
struct PanelProduct {
  int64_t rows, columns, depth;
  Rows a;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  float alpha = 1, beta = 0;
  Finish finish;
  /// Fetched into the cache meanwhile.
  Upcoming upcoming;
  /// Whether to fetch each tile of c and of the addend while it is being computed.
  bool is_result_cold = false;
  /// For `columns_at_once(rows)` columns, which may be several whole panels: how far apart those lie.
  int64_t panel_stride = 0;
};

/// One or two rows have too few sums in one panel to hide their latency.
int64_t columns_at_once(int64_t rows);

void multiply_panel(const PanelProduct& product);

/// While it lives, the calling thread takes denormal numbers as zero. Multiplying them can be a hundred times slower.
class DenormalsFlushed {
 public:
  DenormalsFlushed();
  ~DenormalsFlushed();
  DenormalsFlushed(const DenormalsFlushed&) = delete;
  DenormalsFlushed& operator=(const DenormalsFlushed&) = delete;

 private:
  unsigned previous_;
};

}  // namespace twinrun::cpu::simd
