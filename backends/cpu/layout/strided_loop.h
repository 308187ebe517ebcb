// Walks several operands of one shape, each with strides of its own, in runs that are as long as possible.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/core/threads.h"
#include "twinrun/tensor.h"

namespace twinrun::cpu {

template <int Operands>
class BasicStridedLoop {
 public:
  static constexpr int kMostOperands = Operands;
  /// In elements, one for each operand.
  using Offsets = std::array<int64_t, kMostOperands>;
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  /// Operand 0 is the output, and sets the order of the walk. Axes that can be walked as one are merged.
  BasicStridedLoop(const Shape& shape, const std::vector<Shape>& strides);

  /// Outermost first; never empty.
  const std::vector<Axis>& axes() const { return axes_; }
  /// The strides within a run.
  const Offsets& steps() const { return axes_.back().strides; }
  int64_t size() const { return size_; }

  /// The strides from one run to the next.
  const Offsets& row_strides() const { return axes_[axes_.size() - (axes_.size() > 1 ? 2 : 1)].strides; }

  /// Calls `body(offsets, length, rows)` for blocks of neighbouring runs, in parallel where that pays.
  template <class Body>
  void for_each_block(int64_t work_per_element, const Body& body) const {
    parallel_for(size_, work_per_element, [&](int64_t begin, int64_t end) {
      const int64_t length = axes_.back().size, height = axes_.size() > 1 ? axes_[axes_.size() - 2].size : 1;
      while (begin < end) {
        const bool is_whole = begin % length == 0 && end - begin >= length;
        const int64_t count = is_whole ? length : std::min(length - begin % length, end - begin),
                      rows = is_whole ? std::min(height - begin / length % height, (end - begin) / length) : 1;
        body(offsets_of(begin), count, rows);
        begin += rows * count;
      }
    });
  }

  /// Calls `body(offsets, length)` for each run.
  template <class Body>
  void for_each_run(int64_t work_per_element, const Body& body) const {
    for_each_block(work_per_element, [&, next = row_strides()](Offsets offsets, int64_t length, int64_t rows) {
      for (; rows > 0; --rows) {
        body(offsets, length);
        for (int i = 0; i < kMostOperands; ++i) offsets[i] += next[i];
      }
    });
  }

  Offsets offsets_of(int64_t position) const;

 private:
  std::vector<Axis> axes_;
  int64_t size_;
};

using StridedLoop = BasicStridedLoop<4>;
using WideStridedLoop = BasicStridedLoop<12>;

}  // namespace twinrun::cpu
