// A convolution or a matrix product in bfloat16 or bytes, up to its raw sums. A matrix is an image with no spatial
// axes.
#pragma once

#include "backends/cpu/conv/direct.h"
#include "backends/cpu/narrow/packed_words.h"
#include "backends/cpu/product_parts.h"
#include "backends/cpu/simd/narrowing.h"

#include <memory>
#include <optional>

namespace twinrun::cpu {

/// Takes the sums, block by block and from several threads, while they are in the first-level cache.
class SumsTaker {
 public:
  virtual ~SumsTaker() = default;
  /// What is done with the sums before `take`, if anything; where that can be, before they leave the registers.
  virtual std::optional<simd::NarrowFinish> finish_for(const simd::Sums& /*sums*/, int64_t /*top*/,
                                                       int64_t /*left*/) const {
    return std::nullopt;
  }
  /// May overwrite the sums.
  virtual void take(const simd::Sums& /*sums*/, int64_t /*top*/, int64_t /*left*/) const {}

  /// Of the whole product, which fetches them ahead if they are large. Either may be left out.
  simd::TypedRows<std::byte> result;
  simd::TypedRows<const std::byte> addend;
};

template <class Byte>
simd::TypedRows<Byte> rows_from(const simd::TypedRows<Byte>& rows, int64_t top, int64_t left) {
  if (rows.data == nullptr) return rows;
  return {rows.dtype, rows.data + top * rows.stride + left * byte_width(rows.dtype), rows.stride};
}

inline simd::TypedRows<std::byte> float_rows(float* data, int64_t stride) {
  return {DType::f32, reinterpret_cast<std::byte*>(data), stride * static_cast<int64_t>(sizeof(float))};
}

/// For one shape of the data, which is not empty.
class WordProduct {
 public:
  WordProduct(std::shared_ptr<const WordLayout> layout, DType dtype, const Shape& image, Layout image_layout,
              const Window& window);

  size_t scratch_bytes() const { return staged_bytes_ + windows_.scratch_bytes(); }

  /// The data as words, and the zero point of bytes; those are unsigned by now.
  struct Data {
    simd::Rows rows;
    uint32_t zero_point;
    /// Added to the sums of bytes, column by column, unless it is null.
    const int32_t* bias = nullptr;
  };
  Data read(const void* image, int64_t zero_point, std::byte* scratch) const;

  void multiply(const Data& data, const PackedWords& weights, const SumsTaker& taker) const;
  /// On the calling thread.
  void multiply_part(const Data& data, const PackedWords& weights, const ProductPart& part,
                     const SumsTaker& taker) const;

 private:
  void multiply_paired_part(const Data& data, const PackedWords& weights, const ProductPart& part,
                            const SumsTaker& taker) const;
  /// `filler` completes a pixel's last word.
  template <class Element>
  void stage(const Element* image, Element* words, Element filler) const;

  std::shared_ptr<const WordLayout> layout_;
  DType dtype_;
  int64_t images_, channels_, pixels_;
  bool is_planar_;
  /// For a copy, where the data is not in whole words of unsigned bytes or of bfloat16.
  size_t staged_bytes_;
  WindowRows windows_;
};

}  // namespace twinrun::cpu
