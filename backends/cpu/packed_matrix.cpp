#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/product_parts.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

#include <algorithm>

namespace twinrun::cpu {
namespace {

void multiply_part(const PackedProduct& p, const ProductPart& part) {
  const int64_t width = p.c_stride, depth = p.layout->depth;
  for_each_row_block(part.top, part.bottom, kBlockRows, [&](int64_t top, int64_t rows) {
    const int64_t wide = simd::columns_at_once(rows), group = wide / simd::panel_width();
    std::span<const Panel> left = std::span(p.layout->panels).first(part.last_panel).subspan(part.first_panel);
    while (!left.empty()) {
      const Panel& panel = left.front();
      const bool joins = group <= std::ssize(left) &&
                         left[group - 1].first_column + left[group - 1].columns == panel.first_column + wide;
      float* c = p.c + top * width + panel.first_column;
      const simd::PanelProduct product{.rows = rows,
                                       .columns = joins ? wide : panel.columns,
                                       .depth = depth,
                                       .a = p.a.from(top, 0),
                                       .b = p.b + panel.offset,
                                       .b_stride = panel.stride,
                                       .c = c,
                                       .c_stride = width,
                                       .finish = p.finish.from(top, panel.first_column),
                                       .is_result_cold = p.rows * width >= simd::kCachedFloats,
                                       .panel_stride = depth * panel.stride};
      multiply_deep_panel(product, /*fetches_ahead=*/true);
      if (p.activation) simd::apply(*p.activation, c, c, product.columns, rows, width);
      left = left.subspan(joins ? group : 1);
    }
  });
}

}  // namespace

PanelLayout::PanelLayout(int64_t depth, int64_t columns) : depth(depth), columns(columns) {
  const int64_t lanes = simd::lanes(), vectors = ceil_div(columns, lanes),
                count = ceil_div(columns, simd::panel_width());
  for (int64_t index = 0; index < count; ++index) {
    const int64_t left = index * vectors / count * lanes, right = (index + 1) * vectors / count * lanes;
    panels.push_back({left, std::min(right, columns) - left, right - left, left * depth});
  }
}

void PanelLayout::fill(float* packed, const std::function<void(const Panel&, float*)>& fill) const {
  parallel_for(std::ssize(panels), depth * panels[0].stride, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) fill(panels[index], packed + panels[index].offset);
  });
}

void PanelLayout::pack(const simd::MatrixView& source, float* packed) const {
  fill(packed, [&](const Panel& panel, float* memory) {
    simd::pack_panel(source.from(0, panel.first_column), depth, panel.columns, memory, panel.stride);
  });
}

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns, const std::function<void(const Panel&, float*)>& fill)
    : PanelLayout(depth, columns), memory_(allocate_weights(size() * sizeof(float))) {
  PanelLayout::fill(reinterpret_cast<float*>(memory_.get()), fill);
}

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns, const simd::MatrixView& source)
    : PanelLayout(depth, columns), memory_(allocate_weights(size() * sizeof(float))) {
  pack(source, reinterpret_cast<float*>(memory_.get()));
}

void multiply_deep_panel(simd::PanelProduct product, bool fetches_ahead) {
  // So few rows only stream the weights, which the processor fetches faster by itself.
  constexpr int64_t kStreamedRows = 2;
  const simd::Finish finish = product.finish;
  // The addend goes in first, as it may be the result's own memory; the clamp comes last.
  product.finish = {finish.bias, finish.addend, finish.addend_stride};
  for (int64_t left = product.depth, pieces = std::max<int64_t>(1, ceil_div(left, simd::kMostPanelDepth)); pieces > 0;
       --pieces) {
    product.depth = left / pieces;
    const int64_t size = product.depth * product.b_stride;
    if (fetches_ahead && product.rows > kStreamedRows) product.upcoming = {product.b + size, size};
    if (pieces == 1) std::tie(product.finish.low, product.finish.high) = std::pair(finish.low, finish.high);
    simd::multiply_panel(product);
    left -= product.depth;
    product.a = product.a.from(0, product.depth);
    product.b += size;
    product.beta = 1;
    product.finish = {};
  }
}

void multiply_on_this_thread(const PackedProduct& p) { multiply_part(p, {0, p.rows, 0, std::ssize(p.layout->panels)}); }

void multiply(const PackedProduct& p) {
  for_each_part(p.rows, p.layout->panels, p.layout->depth, [&](const ProductPart& part) { multiply_part(p, part); });
}

}  // namespace twinrun::cpu
