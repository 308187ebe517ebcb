#pragma once

#include <optional>

#include "backends/cpu/layout/strided_loop.h"

namespace twinrun::cpu {

/// Copies elements between any two arrangements: a transpose, a slice, a broadcast, or a part of a concatenation.
class StridedCopy {
 public:
  /// Strides are in elements of `width` bytes. Those of the source may be zero or negative.
  StridedCopy(const Shape& shape, const Shape& to_strides, const Shape& from_strides, size_t width);

  /// Whether both sides are one run, so that a view would do as well.
  bool is_contiguous() const;
  /// The offsets are in elements.
  void operator()(void* to, const void* from, int64_t to_offset = 0, int64_t from_offset = 0) const;

 private:
  /// For a copy whose source is contiguous along another axis than its destination.
  struct Transposition {
    StridedLoop planes;
    StridedLoop::Axis across;
  };
  void take_short_runs_as_elements();
  void transpose(float* to, const float* from) const;

  StridedLoop loop_;
  /// Of the caller's elements, and of the loop's.
  int64_t given_width_, width_ = given_width_;
  std::optional<Transposition> transposition_;
};

}  // namespace twinrun::cpu
