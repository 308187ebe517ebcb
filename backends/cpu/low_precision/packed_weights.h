// bfloat16 or int8 weights, in panels.
#pragma once

#include <vector>

#include "backends/cpu/gemm/packed_matrix.h"
#include "backends/cpu/low_precision/excess_weights.h"
#include "twinrun/tensor.h"

namespace twinrun::cpu {

/// For a matrix, or for filters. A panel's rows go tap by tap, and within a tap through some words of a pixel.
/// With groups, a panel is one vector wide and reads only the channels of its own groups, with zeros for the rest.
struct WeightLayout {
  WeightLayout(DType dtype, const Shape& weights, int64_t groups);

  /// The default for the type.
  const MicroKernel* kernel;
  bool is_matrix;
  int64_t per_word, columns, groups, group_channels, taps;
  /// Of a whole pixel, and of what one panel reads of it.
  int64_t pixel_words, panel_words;
  PanelLayout panels;
  /// With groups: for each panel, the first word of a pixel that it reads.
  std::vector<int64_t> first_words;
};

/// Weights are held as int8: uint8 ones, and their zero points, have 128 taken off.
class LowPrecisionWeights {
 public:
  /// `zero_points` is null, or holds one or one for each column.
  LowPrecisionWeights(const WeightLayout& layout, const Tensor& weights, const Tensor* zero_points);

  /// For weights that many runs use: prepares int8 for the fastest micro-kernel that cannot saturate on them.
  void avoid_saturation(const WeightLayout& layout);

  const MicroKernel& kernel() const { return *kernel_; }
  const Word* data() const { return packed_.data(); }
  /// For each vector of columns; empty if none has any.
  const std::vector<ExcessWeights>& excess() const { return excess_; }
  const MicroKernel& excess_kernel() const { return *excess_kernel_; }
  /// For each column of int8, the sum of its weights less their zero point.
  const std::vector<uint32_t>& totals() const { return totals_; }
  /// For each column of int8, what the paired micro-kernel adds too much; empty if another is used.
  const std::vector<uint32_t>& pair_products() const { return pair_products_; }

  /// In whole vectors; empty if all are 0.
  const std::vector<int32_t>& zero_points() const { return zero_points_; }
  /// With zero points: a panel of one vector, with a 1 for each weight of the panel of this number.
  const Word* ones(const WeightLayout& layout, int64_t panel) const;

 private:
  void sum_pair_products();

  const MicroKernel *kernel_, *excess_kernel_ = &micro_kernel_named("int8_saturating");
  PackedMatrix packed_;
  std::vector<ExcessWeights> excess_;
  std::vector<uint32_t> totals_, pair_products_;
  std::vector<int32_t> zero_points_;
  std::vector<Word> ones_;
};

}  // namespace twinrun::cpu
