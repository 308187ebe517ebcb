// Divides a product with packed panels among threads, and into blocks that stay in the cache.
#pragma once

#include "backends/cpu/balanced_for.h"
#include "backends/cpu/packed_matrix.h"
#include "runtime/core/shape.h"
#include "runtime/core/threads.h"

#include <algorithm>
#include <span>

namespace twinrun::cpu {

/// This many rows pass over each panel in turn: enough to hide the fetching of the next, and few enough to stay cached.
inline constexpr int64_t kBlockRows = 44 * simd::kTileRows;

struct ProductPart {
  int64_t top, bottom, first_panel, last_panel;
};

/// Calls `body(top, rows)` for the fewest even blocks of whole tiles.
template <class Body>
void for_each_row_block(int64_t top, int64_t bottom, int64_t most_rows, const Body& body) {
  for (int64_t blocks = ceil_div(std::max<int64_t>(0, bottom - top), most_rows); blocks > 0; --blocks) {
    const int64_t rows =
        std::min(bottom - top, ceil_div(ceil_div(bottom - top, blocks), simd::kTileRows) * simd::kTileRows);
    body(top, rows);
    top += rows;
  }
}

/// Calls `body(part)` in parallel, where that pays, with denormals flushed. A part may be empty.
template <class Body>
void for_each_part(int64_t rows, std::span<const Panel> panels, int64_t depth, const Body& body) {
  const int64_t tiles = ceil_div(rows, simd::kTileRows), count = std::ssize(panels);
  const int64_t tile_work = simd::kTileRows * depth * panels[0].stride / kProductsPerOperation;
  // Each thread reads all of the smaller operand, and its own share of the larger.
  if (rows >= panels.back().first_column + panels.back().columns) {
    return balanced_for(tiles, tile_work * count, [&](int64_t begin, int64_t end) {
      const simd::DenormalsFlushed flushed;
      body(ProductPart{begin * simd::kTileRows, std::min(rows, end * simd::kTileRows), 0, count});
    });
  }
  balanced_for(count * tiles, tile_work, [&](int64_t begin, int64_t end) {
    const simd::DenormalsFlushed flushed;
    const int64_t first = begin / tiles, last = end / tiles, top = begin % tiles * simd::kTileRows,
                  bottom = end % tiles * simd::kTileRows;
    if (first == last) return body(ProductPart{top, bottom, first, first + 1});
    if (top > 0) body(ProductPart{top, rows, first, first + 1});
    body(ProductPart{0, rows, top > 0 ? first + 1 : first, last});
    body(ProductPart{0, bottom, last, last + 1});
  });
}

}  // namespace twinrun::cpu
