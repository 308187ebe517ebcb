#pragma once

#include <cstdint>

namespace twinrun {

/// How a kernel's rounding errors differ from those of a plain sum of each output's own terms.
struct ErrorPattern {
  /// If it is positive, a convolution's error is not bounded term by term: any pixel of an output's window, or up to
  /// this many positions outside it along each spatial axis, may meet any tap of the filter.
  int reach = 0;
  /// The pixels that do are at most this many times the largest magnitude in the output's window, over all channels.
  double most_ratio = 1;
  /// The factor by which the algorithm's own transforms enlarge the error.
  double growth = 1;
  /// If it is positive, the data is rounded to 24 bits below the largest magnitude in each block of this many terms.
  int64_t block = 0;
  /// Those blocks are rounded to int8 instead, as ops/common/block_bytes.h says.
  bool has_byte_blocks = false;
  /// A sum may also be off by this many unit roundoffs of the product of its two operands' Euclidean norms.
  double norm_roundings = 0;

  bool is_plain() const { return reach == 0 && block == 0 && norm_roundings == 0; }
};

}  // namespace twinrun
