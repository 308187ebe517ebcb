// B in panels, the order in which micro-kernels read it.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "backends/cpu/gemm/micro_kernel.h"
#include "backends/cpu/simd/rows.h"

namespace twinrun::cpu {

/// Some neighbouring columns, row after row.
struct Panel {
  int64_t first_column, columns;
  /// The columns, rounded up to whole vectors.
  int64_t stride;
  /// In words, from the start of the matrix.
  int64_t offset;
};

/// The panels follow each other in memory, and the first ones may be a vector wider. There is at least one column.
class PanelLayout {
 public:
  PanelLayout(const MicroKernel& kernel, int64_t rows, int64_t columns)
      : PanelLayout(kernel.lanes, kernel.panel_width, rows, columns) {}
  PanelLayout(int64_t lanes, int64_t most_width, int64_t rows, int64_t columns);

  int64_t count() const { return count_; }
  Panel operator[](int64_t index) const {
    const int64_t left = index * width_ + std::min(index, wider_) * lanes_,
                  stride = width_ + (index < wider_ ? lanes_ : 0);
    return {left, std::min(stride, columns - left), stride, left * rows};
  }
  Panel panel_of(int64_t column) const {
    const int64_t in_wider = wider_ * (width_ + lanes_);
    return (*this)[column < in_wider ? column / (width_ + lanes_) : wider_ + (column - in_wider) / width_];
  }
  /// The columns, in whole vectors.
  int64_t padded_columns() const { return count_ * width_ + wider_ * lanes_; }
  int64_t words() const { return rows * padded_columns(); }

  /// Calls `fill` with the number of each panel and its memory, in parallel.
  void fill(Word* packed, const std::function<void(int64_t, Word*)>& fill) const;
  /// What writes each panel, for elements of four bytes.
  std::function<void(int64_t, Word*)> packer_of(const simd::MatrixView& source) const;
  void pack(const simd::MatrixView& source, Word* packed) const { fill(packed, packer_of(source)); }

  int64_t rows, columns;

 private:
  int64_t lanes_, count_, width_, wider_;
};

/// Weights, packed once.
class PackedMatrix : public PanelLayout {
 public:
  /// Its words are not yet set.
  explicit PackedMatrix(const PanelLayout& layout);
  PackedMatrix(const PanelLayout& layout, const simd::MatrixView& source) : PackedMatrix(layout) {
    pack(source, data());
  }
  PackedMatrix(const PanelLayout& layout, const std::function<void(int64_t, Word*)>& fill) : PackedMatrix(layout) {
    this->fill(data(), fill);
  }

  Word* data() { return as_words(memory_.get()); }
  const Word* data() const { return as_words(memory_.get()); }

 private:
  std::shared_ptr<std::byte> memory_;
};

}  // namespace twinrun::cpu
