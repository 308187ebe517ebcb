#include "backends/cpu/gemm/packed_matrix.h"

#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {

PanelLayout::PanelLayout(int64_t lanes, int64_t most_width, int64_t rows, int64_t columns)
    : rows(rows),
      columns(columns),
      lanes_(lanes),
      count_(ceil_div(columns, most_width)),
      width_(ceil_div(columns, lanes) / count_ * lanes),
      wider_(ceil_div(columns, lanes) % count_) {}

void PanelLayout::fill(Word* packed, const std::function<void(int64_t, Word*)>& fill) const {
  parallel_for(count_, rows * width_, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) fill(index, packed + (*this)[index].offset);
  });
}

std::function<void(int64_t, Word*)> PanelLayout::packer_of(const simd::MatrixView& source) const {
  return [this, source](int64_t index, Word* memory) {
    const Panel panel = (*this)[index];
    simd::pack_panel(source.from(0, panel.first_column), rows, panel.columns, reinterpret_cast<float*>(memory),
                     panel.stride);
  };
}

PackedMatrix::PackedMatrix(const PanelLayout& layout)
    : PanelLayout(layout), memory_(allocate_weights(words() * sizeof(Word))) {}

}  // namespace twinrun::cpu
