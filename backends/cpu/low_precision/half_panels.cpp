#include "backends/cpu/low_precision/half_panels.h"

#include "backends/cpu/low_precision/convert_simd.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {

bool stays_in_16_bits(const Wire& weights) {
  return weights.stored_as != DType::undefined && weights.type.constant()->size() >= kCachedWords;
}

HalfPanels::HalfPanels(const PanelLayout& layout, DType dtype)
    : PanelLayout(layout), dtype_(dtype), memory_(allocate_weights(words() * sizeof(uint16_t))) {
  k_block = even_block(rows, kMostK);
}

HalfPanels::HalfPanels(const PanelLayout& layout, DType dtype, const std::function<void(int64_t, Word*)>& fill)
    : HalfPanels(layout, dtype) {
  parallel_for(count(), words() / count(), [&](int64_t begin, int64_t end) { fill_some(begin, end, fill); });
}

void HalfPanels::fill_some(int64_t begin, int64_t end, const std::function<void(int64_t, Word*)>& fill) {
  // No panel is wider than the first.
  const std::shared_ptr<std::byte> wide = allocate_bytes(rows * (*this)[0].stride * sizeof(float));
  for (int64_t index = begin; index < end; ++index) {
    const Panel panel = (*this)[index];
    fill(index, as_words(wide.get()));
    simd::to_16_bits(dtype_, reinterpret_cast<const float*>(wide.get()), first() + panel.offset, rows * panel.stride);
  }
}

void HalfPanels::provide(const Place& here, const Place& next, Word* buffer, GemmBlock& block) const {
  simd::from_16_bits(dtype_, at(here), reinterpret_cast<float*>(buffer), block.k * here.panel.stride);
  block.b = buffer;
  block.b_stride = here.panel.stride;
  block.prefetch = {as_words(at(next)), std::min(k_block, rows - next.first_k) * next.panel.stride / 2};
}

}  // namespace twinrun::cpu
