#include "backends/cpu/gemm/unpacked_gemm.h"

#include "backends/cpu/gemm/prefetch.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {

class UnpackedGemm::Source final : public PanelSource {
 public:
  Source(const UnpackedGemm& gemm, const float* b) : g_(gemm), b_{b, gemm.b_.row_stride, gemm.b_.column_stride} {
    k_block = gemm.k_block_;
    goes_across = true;
  }

  void provide(const Place& here, const Place& next, Word* buffer, GemmBlock& block) const override {
    const auto& [panel, first_k] = here;
    const simd::MatrixView part = b_.from(first_k, panel.first_column);
    block.b = as_words(part.data);
    block.b_stride = b_.row_stride;
    block.panel_stride = b_.column_stride;
    if (g_.takes_dots_) return;
    block.prefetch = prefetch_of(next);
    // A copy pays if several tiles read it, and is needed if the rows are not whole vectors.
    const bool is_shared = block.m > g_.kernel_->tile_rows && b_.row_stride > g_.kernel_->panel_width;
    if (b_.column_stride == 1 && panel.columns == panel.stride && !is_shared) return;
    simd::pack_panel(part, block.k, panel.columns, reinterpret_cast<float*>(buffer), panel.stride);
    block.b = buffer;
    block.b_stride = panel.stride;
  }

 private:
  Prefetch prefetch_of(const Place& place) const {
    const PanelLayout& all = g_.panels_;
    const int64_t width = place.panel.stride, k = std::min(k_block, all.rows - place.first_k);
    if (k <= 0 || all.rows * all.columns < kCachedWords) return {};
    const Word* start = as_words(b_.from(place.first_k, place.panel.first_column).data);
    if (b_.column_stride == 1) return {start, width + g_.kernel_->lanes, k, b_.row_stride};
    return b_.column_stride == k ? Prefetch{start, width * k} : Prefetch{start, k, width, b_.column_stride};
  }

  const UnpackedGemm& g_;
  simd::MatrixView b_;
};

UnpackedGemm::UnpackedGemm(int64_t m, int64_t n, int64_t k, const simd::MatrixView& a, const simd::MatrixView& b,
                           bool is_reproducible)
    : m_(m),
      a_stride_(a.row_stride),
      b_(b),
      takes_dots_(!is_reproducible && a.column_stride == 1 && b.row_stride == 1 && std::min(m, n) <= 2),
      kernel_(takes_dots_ ? &micro_kernel_named("float32_dots") : &float32_micro_kernel()),
      panels_(*kernel_, k, n),
      // The copy of a block stays in L1 while the rows pass over it. Each block starts at a cache line.
      k_block_(takes_dots_ ? k : ceil_div(even_block(k, 256), kLineWords) * kLineWords) {
  for (int64_t tap = 0; a.column_stride != 1 && tap < k; ++tap) taps_.push_back(tap * a.column_stride);
}

void UnpackedGemm::operator()(const float* a, const float* b, const Epilogue& epilogue) const {
  const Source source(*this, b);
  multiply({.kernel = *kernel_,
            .m = m_,
            .a = {as_words(a), a_stride_, nullptr, taps_.empty() ? nullptr : taps_.data()},
            .panels = panels_,
            .b = nullptr,
            .epilogue = epilogue,
            .source = &source});
}

}  // namespace twinrun::cpu
