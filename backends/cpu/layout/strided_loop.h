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

  /// Calls `body(offsets, length)` for each run, in parallel where that pays.
  template <class Body>
  void for_each_run(int64_t work_per_element, const Body& body) const {
    parallel_for(size_, work_per_element, [&](int64_t begin, int64_t end) {
      const int64_t length = axes_.back().size;
      const Axis rows = axes_.size() > 1 ? axes_[axes_.size() - 2] : Axis{1, {}};
      while (begin < end) {
        // Finding the offsets takes divisions, so it is done once for all the rows of the next axis.
        Offsets offsets = offsets_of(begin);
        const bool is_whole = begin % length == 0 && end - begin >= length;
        const int64_t count = is_whole ? length : std::min(length - begin % length, end - begin);
        for (int64_t left = is_whole ? std::min(rows.size - begin / length % rows.size, (end - begin) / length) : 1;
             left > 0; --left) {
          body(offsets, count);
          for (int i = 0; i < kMostOperands; ++i) offsets[i] += rows.strides[i];
          begin += count;
        }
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
