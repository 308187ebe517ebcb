// Divides the result of a GEMM among threads, along M and N. That changes no bit. The driver divides K itself.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/balanced_for.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {

/// Some rows by some panels.
struct GemmPart {
  int64_t top, bottom, first_panel, end_panel;
};

struct GemmExtent {
  int64_t rows, columns, tile_rows, panels;
  /// Of one tile, in the units of `parallel_for`.
  int64_t tile_work;
  /// Each part then makes its own copy of its panels, so there should be no more parts than threads.
  bool copies_panels = false;

  int64_t tiles() const { return ceil_div(rows, tile_rows); }
};

/// The threads form a grid. This gives its height, for which each thread reads the least of A and B.
inline int64_t row_groups_for(const GemmExtent& extent, int64_t threads) {
  const auto reads = [&](int64_t groups) { return extent.rows * (threads / groups) + extent.columns * groups; };
  int64_t best = 1;
  for (int64_t groups = 2; groups <= std::min(threads, extent.tiles()); ++groups) {
    if (threads % groups == 0 && reads(groups) <= reads(best)) best = groups;
  }
  return best;
}

/// Calls `body(part)` in parallel, where that pays.
template <class Body>
void for_each_part(const GemmExtent& e, const Body& body) {
  const int64_t threads = thread_count(), tiles = e.tiles(), groups = row_groups_for(e, threads);
  const auto run = [&](int64_t first_tile, int64_t end_tile, int64_t first_panel, int64_t end_panel) {
    if (first_tile < end_tile && first_panel < end_panel)
      body(GemmPart{first_tile * e.tile_rows, std::min(e.rows, end_tile * e.tile_rows), first_panel, end_panel});
  };
  const auto divide = [&](int64_t count, int64_t work, const auto& range) {
    e.copies_panels ? parallel_for(count, work, range) : balanced_for(count, work, range);
  };
  if (groups == threads)
    return divide(tiles, e.tile_work * e.panels, [&](int64_t begin, int64_t end) { run(begin, end, 0, e.panels); });

  // The tiles are counted group by group, and within a group of rows panel by panel.
  divide(tiles * e.panels, e.tile_work, [&](int64_t begin, int64_t end) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t top = tiles * group / groups, bottom = tiles * (group + 1) / groups, height = bottom - top;
      const int64_t from = std::max(begin, top * e.panels) - top * e.panels,
                    to = std::min(end, bottom * e.panels) - top * e.panels;
      if (from >= to) continue;
      const int64_t first = from / height, last = to / height, first_tile = top + from % height,
                    end_tile = top + to % height;
      if (first == last) {
        run(first_tile, end_tile, first, first + 1);
        continue;
      }
      if (first_tile > top) run(first_tile, bottom, first, first + 1);
      run(top, bottom, first_tile > top ? first + 1 : first, last);
      run(top, end_tile, last, last + 1);
    }
  });
}

}  // namespace twinrun::cpu
