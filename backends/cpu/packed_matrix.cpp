#include "backends/cpu/packed_matrix.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

#include <algorithm>

namespace twinrun::cpu {
namespace {

/// This many rows pass over each panel in turn: enough to hide the fetching of the next, and few enough to stay cached.
constexpr int64_t kBlockRows = 44 * simd::kTileRows;
/// Multiply-adds in the time of one simple operation on an element.
constexpr int64_t kProductsPerOperation = 8;

void multiply_part(const PackedProduct& p, int64_t top, int64_t bottom, int64_t first_panel, int64_t last_panel) {
  const int64_t width = p.c_stride;
  for (int64_t blocks = ceil_div(std::max<int64_t>(0, bottom - top), kBlockRows); blocks > 0; --blocks) {
    const int64_t rows =
        std::min(bottom - top, ceil_div(ceil_div(bottom - top, blocks), simd::kTileRows) * simd::kTileRows);
    for (int64_t index = first_panel; index < last_panel; ++index) {
      const Panel& panel = p.layout->panels[index];
      float* c = p.c + top * width + panel.first_column;
      multiply_deep_panel({rows,
                           panel.columns,
                           p.layout->depth,
                           p.a.from(top, 0),
                           p.b + panel.offset,
                           panel.stride,
                           c,
                           width,
                           1,
                           0,
                           p.finish.from(top, panel.first_column),
                           {},
                           /*is_result_cold=*/p.rows * width >= simd::kCachedFloats},
                          /*fetches_ahead=*/true);
      if (p.activation) simd::apply(*p.activation, c, c, panel.columns, rows, width);
    }
    top += rows;
  }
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
  const simd::Finish finish = product.finish;
  // The addend goes in first, as it may be the result's own memory; the clamp comes last.
  product.finish = {finish.bias, finish.addend, finish.addend_stride};
  for (int64_t left = product.depth, pieces = std::max<int64_t>(1, ceil_div(left, simd::kMostPanelDepth)); pieces > 0;
       --pieces) {
    product.depth = left / pieces;
    const int64_t size = product.depth * product.b_stride;
    if (fetches_ahead) product.upcoming = {product.b + size, size};
    if (pieces == 1) std::tie(product.finish.low, product.finish.high) = std::pair(finish.low, finish.high);
    simd::multiply_panel(product);
    left -= product.depth;
    product.a = product.a.from(0, product.depth);
    product.b += size;
    product.beta = 1;
    product.finish = {};
  }
}

void multiply_on_this_thread(const PackedProduct& p) { multiply_part(p, 0, p.rows, 0, std::ssize(p.layout->panels)); }

void multiply(const PackedProduct& p) {
  const int64_t tiles = ceil_div(p.rows, simd::kTileRows), panels = std::ssize(p.layout->panels);
  const int64_t tile_work = simd::kTileRows * p.layout->depth * p.layout->panels[0].stride / kProductsPerOperation;
  // Each thread reads all of the smaller operand, and its own share of the larger.
  if (p.rows >= p.layout->columns) {
    return parallel_for(tiles, tile_work * panels, [&](int64_t begin, int64_t end) {
      const simd::DenormalsFlushed flushed;
      multiply_part(p, begin * simd::kTileRows, std::min(p.rows, end * simd::kTileRows), 0, panels);
    });
  }
  parallel_for(panels * tiles, tile_work, [&](int64_t begin, int64_t end) {
    const simd::DenormalsFlushed flushed;
    const int64_t first = begin / tiles, last = end / tiles, top = begin % tiles * simd::kTileRows,
                  bottom = end % tiles * simd::kTileRows;
    if (first == last) return multiply_part(p, top, bottom, first, first + 1);
    if (top > 0) multiply_part(p, top, p.rows, first, first + 1);
    multiply_part(p, 0, p.rows, top > 0 ? first + 1 : first, last);
    multiply_part(p, 0, bottom, last, last + 1);
  });
}

}  // namespace twinrun::cpu
