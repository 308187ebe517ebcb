// Weights in bfloat16 or bytes, in the order in which `simd::multiply_words` reads them.
#pragma once

#include "backends/cpu/narrow/excess_weights.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/simd/words.h"
#include "twinrun/tensor.h"

#include <memory>
#include <vector>

namespace twinrun::cpu {

/// For a matrix, or for filters. A panel's rows go tap by tap, and within a tap through some words of a pixel.
/// With groups, a panel is one vector wide and reads only the channels of its own groups, with zeros for the rest.
struct WordLayout {
  WordLayout(DType dtype, const Shape& weights, int64_t groups);

  simd::Words kind;
  bool is_matrix;
  int64_t per_word, columns, groups, group_channels, taps;
  /// Of a whole pixel, and of what one panel reads of it.
  int64_t pixel_words, panel_words;
  std::vector<Panel> panels;
  std::vector<int64_t> first_words;

  int64_t depth() const { return taps * panel_words; }
};

/// The longest rows, in words, that `simd::multiply_paired` is given.
inline constexpr int64_t kMostPairedDepth = 4096;

/// Bytes are held signed: unsigned ones, and their zero points, have 128 taken off.
class PackedWords {
 public:
  /// `zero_points` is null, or holds one or one for each column.
  PackedWords(const WordLayout& layout, const Tensor& weights, const Tensor* zero_points);

  /// For weights that many runs use: prepares bytes for the fastest product that cannot saturate.
  void avoid_saturation(const WordLayout& layout);

  simd::Words kind() const { return kind_; }
  /// For each vector of columns; empty if none has any.
  const std::vector<ExcessWeights>& excess() const { return excess_; }
  /// For each column, what `simd::multiply_paired` adds too much; empty if another kernel is to be used.
  const std::vector<uint32_t>& pair_products() const { return pair_products_; }
  const float* data() const { return reinterpret_cast<const float*>(memory_.get()); }
  /// For each column of bytes, the sum of its weights less their zero point.
  const std::vector<uint32_t>& totals() const { return totals_; }

  /// In whole vectors; empty if all are 0.
  const std::vector<int32_t>& zero_points() const { return zero_points_; }
  /// With zero points: a panel of one vector, with a 1 for each weight of the panel of this number.
  const float* ones(const WordLayout& layout, int64_t panel) const;

 private:
  void sum_pair_products(const WordLayout& layout);

  simd::Words kind_;
  std::shared_ptr<std::byte> memory_;
  std::vector<ExcessWeights> excess_;
  std::vector<uint32_t> totals_, pair_products_;
  std::vector<int32_t> zero_points_;
  std::vector<float> ones_;
};

}  // namespace twinrun::cpu
