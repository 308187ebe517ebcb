// Walks through a panel in a BlockFormat.
#if defined(TWINRUN_GEMM_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_GEMM_BLOCKS_INL_H
#undef TWINRUN_GEMM_BLOCKS_INL_H
#else
#define TWINRUN_GEMM_BLOCKS_INL_H
#endif

#include "backends/cpu/gemm/few_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// Each `vector` is a number within the panel's width.
class BlockWalk {
 public:
  HWY_INLINE BlockWalk(const BlockFormat& format, const void* first, int64_t width)
      : block_(static_cast<const std::byte*>(first)),
        zeros_at_(format.scale_bytes() * width),
        fields_at_(format.header_bytes() * width),
        size_(format.bytes() * width),
        has_half_scales_(format.scale_type != DType::f32),
        has_float_zeros_(format.zero_type == DType::f32) {}

  HWY_INLINE void next() { block_ += size_; }

  HWY_INLINE const Word* fields() const { return as_words(block_ + fields_at_); }

  HWY_INLINE Vector scales(int vector) const {
    if (!has_half_scales_) return stream_words<float>(as_words(block_) + vector * kLanes);
    const auto* halves = reinterpret_cast<const uint16_t*>(block_) + vector * kLanes;
    __builtin_prefetch(as_words(halves) + kStreamedAhead);
    return load_widened<DType::f16>(halves, Whole{0});
  }

  HWY_INLINE VectorOf<int32_t> whole_zero_points(int vector) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(block_ + zeros_at_) + vector * kLanes;
    __builtin_prefetch(as_words(bytes) + kStreamedAhead);
    return hn::PromoteTo(kInts, load(bytes, Whole{0}));
  }

  HWY_INLINE Vector zero_points(int vector) const {
    return has_float_zeros_ ? stream_words<float>(as_words(block_ + zeros_at_) + vector * kLanes)
                            : hn::ConvertTo(kFloats, whole_zero_points(vector));
  }

 private:
  const std::byte* block_;
  int64_t zeros_at_, fields_at_, size_;
  bool has_half_scales_, has_float_zeros_;
};

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
