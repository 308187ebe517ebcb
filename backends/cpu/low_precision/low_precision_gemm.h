// A convolution or a matmul in bfloat16 or int8, as a GEMM. A matrix is an image with no spatial axes.
#pragma once

#include <memory>

#include "backends/cpu/conv/direct.h"
#include "backends/cpu/low_precision/packed_weights.h"

namespace twinrun::cpu {

/// For one shape of the data, which is not empty.
class LowPrecisionGemm {
 public:
  LowPrecisionGemm(std::shared_ptr<const WeightLayout> layout, DType dtype, const Shape& image, Layout image_layout,
                   const Window& window);

  size_t scratch_bytes() const { return terms_bytes_ + staged_bytes_ + windows_.scratch_bytes(); }

  /// The windows of the data, with `zero_point` as their padding. int8 becomes uint8.
  GemmRows read(const void* image, int64_t zero_point, std::byte* scratch) const;

  struct Data {
    const void* image;
    int64_t zero_point;
    /// Added to the accumulators of int8, column by column, unless it is null.
    const int32_t* bias;
  };
  void multiply(const Data& data, const LowPrecisionWeights& weights, const Epilogue& epilogue,
                std::byte* scratch) const;

 private:
  uint32_t unsigned_zero(int64_t zero_point) const {
    return static_cast<uint32_t>(zero_point + (dtype_ == DType::i8 ? 128 : 0));
  }
  /// `filler` completes a pixel's last word.
  template <class Element>
  void stage(const Element* image, Element* words, Element filler) const;

  std::shared_ptr<const WeightLayout> layout_;
  DType dtype_;
  int64_t images_, channels_, pixels_;
  bool is_planar_;
  /// For what each column's accumulators start from, and for a copy of data that is not in whole words of unsigned
  /// int8 or of bfloat16.
  size_t terms_bytes_, staged_bytes_;
  WindowRows windows_;
};

}  // namespace twinrun::cpu
