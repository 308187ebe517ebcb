#include "backends/cpu/gemm/driver.h"

#include <utility>

#include "backends/cpu/gemm/epilogue_simd.h"
#include "backends/cpu/gemm/work_split.h"
#include "backends/cpu/machine.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

/// Where each block of B must be copied first, more rows than `kBlockRows` share that cost.
constexpr int64_t kBlockRowsAcross = 480;
/// The accumulators of this many rows stay in L1 until their epilogue.
constexpr int64_t kChunkRows = 48;
/// A larger result is prefetched: a panel touches one line of each of its rows, which the processor does not foresee.
constexpr int64_t kCachedResultBytes = 128 << 10;

/// A thread's memory. Only the parts that it uses take any.
struct Workspace {
  static constexpr int64_t kAccumulatorWords = 64 << 10, kRowWords = 33 << 10, kMostLanes = 16;

  static Workspace& of_this_thread() {
    thread_local const auto own = std::make_unique_for_overwrite<Workspace>();
    return *own;
  }

  alignas(kAlignment) std::array<Word, kAccumulatorWords> accumulators;
  alignas(kAlignment) std::array<Word, kRowWords + 2 * kMostLanes> a;
  alignas(kAlignment) std::array<Word, PanelSource::kMostBufferedK * kMostPanelWidth> b;
  alignas(kAlignment) std::array<Word, kBlockRows * kMostLanes> row_memory;
};

/// Calls `body(top, rows)` for the fewest even blocks of whole tiles.
template <class Body>
void for_each_row_block(int64_t top, int64_t bottom, int64_t most_rows, int64_t tile_rows, const Body& body) {
  for (int64_t blocks = bottom - top <= most_rows ? 1 : ceil_div(bottom - top, most_rows); blocks > 1; --blocks) {
    const int64_t rows = std::min(most_rows, ceil_div(ceil_div(bottom - top, blocks), tile_rows) * tile_rows);
    body(top, rows);
    top += rows;
  }
  body(top, bottom - top);
}

int64_t k_block_of(const Gemm& g) { return g.source != nullptr ? g.source->k_block : even_block(g.k, g.kernel.most_k); }

/// Multiplies parts of a GEMM over a range of K, on one thread.
class PartRunner {
 public:
  PartRunner(const Gemm& g, const Epilogue& epilogue, int64_t first_k, int64_t end_k)
      : g_(g), kernel_(g.kernel), epilogue_(epilogue), first_k_(first_k), end_k_(end_k) {}

  void run(const GemmPart& part) const {
    if (kernel_.packing.pack != nullptr) return run_on_packed_rows(part);
    const bool goes_across = g_.source != nullptr && g_.source->goes_across;
    for_each_row_block(part.top, part.bottom, goes_across ? kBlockRowsAcross : kBlockRows, kernel_.tile_rows,
                       [&](int64_t top, int64_t rows) {
                         const GemmPart block{top, top + rows, part.first_panel, part.end_panel};
                         g_.source != nullptr ? run_on_source(block) : run_on_panels(block, g_.a.from(top, 0));
                       });
  }

 private:
  void run_on_packed_rows(const GemmPart& part) const {
    const int64_t stride = kernel_.packing.row_words(g_.k, g_.format), fitting = Workspace::kRowWords / stride;
    const int64_t most_rows =
        std::min(kChunkRows, fitting < kernel_.tile_rows ? fitting : fitting - fitting % kernel_.tile_rows);
    for (int64_t top = part.top; top < part.bottom; top += most_rows) {
      const int64_t rows = std::min(most_rows, part.bottom - top);
      kernel_.packing.pack({.m = rows, .k = g_.k, .a = g_.a.from(top, 0), .format = g_.format}, memory_.a.data());
      run_on_panels({top, top + rows, part.first_panel, part.end_panel}, {memory_.a.data(), stride});
    }
  }

  /// The panel of this number, or as many from there on as a GEMV of these rows takes at once.
  std::pair<Panel, int64_t> next_panels(int64_t index, int64_t end, int64_t rows) const {
    Panel panel = g_.panels[index];
    const int64_t width = rows <= std::ssize(kernel_.gemv_widths) ? kernel_.gemv_widths[rows - 1] : 0;
    int64_t last = index;
    for (int64_t reached = kernel_.panel_width; reached < width; reached += kernel_.panel_width) ++last;
    if (last == index || last >= end || g_.panels[last].columns < kernel_.panel_width || !fuses(width))
      return {panel, 1};
    panel.columns = width;
    return {panel, last + 1 - index};
  }

  /// `a` starts with the part's first row.
  void run_on_panels(const GemmPart& part, const GemmRows& a) const {
    const int64_t rows = part.bottom - part.top;
    // A panel of several K blocks is read once for all the rows.
    const bool is_chunked = rows > kChunkRows && end_k_ - first_k_ <= kernel_.most_k && !stays_in_registers();
    const int64_t chunks = is_chunked ? ceil_div(rows, kChunkRows) : 1;
    for (int64_t index = part.first_panel; index < part.end_panel;) {
      const auto [panel, joined] = next_panels(index, part.end_panel, rows);
      int64_t chunk = 0;
      for_each_row_block(0, rows, is_chunked ? kChunkRows : rows, kernel_.tile_rows, [&](int64_t top, int64_t count) {
        GemmBlock block{.m = count,
                        .n = panel.columns,
                        .k = g_.k,
                        .a = a.from(top, 0),
                        .b = g_.b + panel.offset,
                        .b_stride = panel.stride,
                        .accumulators = memory_.accumulators.data(),
                        .accumulator_stride = joined * panel.stride,
                        .panel_stride = g_.panels.rows * panel.stride,
                        .format = g_.format};
        if (g_.a_offsets != nullptr) block.a.data += g_.a_offsets[index];
        if (g_.initial != nullptr && first_k_ == 0)
          g_.initial->set(block, {index, memory_.row_memory.data() + top * kernel_.lanes, index == part.first_panel});
        block.k = end_k_ - first_k_;
        block.a = block.a.from(0, first_k_);
        block.b += first_k_ * panel.stride;
        if (prefetches_later_) block.prefetch = share_of_later(part.top + top, count, index);
        finish(block, part.top + top, panel.first_column, {chunk++, prefetches_panels_ ? chunks : 0});
      });
      index += joined;
    }
  }

  Prefetch share_of_later(int64_t top, int64_t rows, int64_t panel) const {
    const int64_t each = ceil_div(g_.later.length, g_.m * g_.panels.count());
    return {g_.later.start + (top * g_.panels.count() + panel * rows) * each, rows * each};
  }

  void run_on_source(const GemmPart& part) const {
    const PanelSource& source = *g_.source;
    const int64_t rows = part.bottom - part.top, tile_words = rows * kernel_.panel_width;
    const bool carries = end_k_ - first_k_ > source.k_block;
    // NC: the panels whose accumulators are carried together from one K block to the next.
    const int64_t group = carries && source.goes_across ? Workspace::kAccumulatorWords / tile_words : 1;
    for (int64_t first = part.first_panel; first < part.end_panel; first += group) {
      const int64_t end = std::min(first + group, part.end_panel);
      for (int64_t k = first_k_; k < end_k_; k += source.k_block) {
        for (int64_t index = first; index < end; ++index) {
          const Panel panel = g_.panels[index];
          Word* const accumulators = memory_.accumulators.data() + (index - first) * tile_words;
          GemmBlock block{.m = rows,
                          .n = panel.columns,
                          .k = std::min(source.k_block, end_k_ - k),
                          .a = g_.a.from(part.top, k),
                          .accumulators = accumulators,
                          .accumulator_stride = panel.stride,
                          .initial = k > first_k_ ? accumulators : nullptr,
                          .initial_stride = panel.stride};
          PanelSource::Place next{g_.panels[first], k + block.k};
          if (index + 1 < end) {
            next = {g_.panels[index + 1], k};
          } else if (next.first_k == end_k_ && end < part.end_panel) {
            next = {g_.panels[end], first_k_};
          }
          source.provide({panel, k}, next, memory_.b.data(), block);
          k + block.k < end_k_ ? kernel_.run(block) : finish(block, part.top, panel.first_column, {});
        }
      }
    }
  }

  bool fuses(int64_t columns) const {
    // An activation is applied to the result after a fused epilogue, and so needs a result of float32.
    return kernel_.fuses != nullptr && (!epilogue_.activation || epilogue_.result.dtype == DType::f32) &&
           kernel_.fuses(epilogue_, columns);
  }

  bool stays_in_registers() const {
    return kernel_.a_type == DType::f32 || (!epilogue_.activation && fuses(kernel_.panel_width) &&
                                            (g_.initial == nullptr || !g_.initial->uses_accumulators()));
  }

  /// Multiplies what is left of a block's K, and applies the epilogue.
  void finish(GemmBlock& block, int64_t top, int64_t left, Lookahead lookahead) const {
    const Epilogue own = epilogue_.from(top, left);
    const bool is_fused = fuses(block.n);
    if (is_fused) block.epilogue = &own;
    if (prefetches_output_) block.prefetched_output = &own;
    multiply_panel(kernel_, block, lookahead);
    if (!is_fused) return simd::apply_epilogue(own, block, kernel_.accumulator_type);
    if (!own.activation) return;
    auto* result = own.result.row<float>(0);
    simd::apply(*own.activation, result, result, block.n, block.m, own.result.stride);
  }

  const Gemm& g_;
  const MicroKernel& kernel_;
  const Epilogue& epilogue_;
  int64_t first_k_, end_k_;
  bool prefetches_output_ = g_.m * epilogue_.result.stride * epilogue_.result.element_bytes() >= kCachedResultBytes;
  bool prefetches_later_ = g_.later.length > 0 && g_.panels.words() <= kCachedWords;
  bool prefetches_panels_ = g_.prefetches_panels && !prefetches_later_;
  Workspace& memory_ = Workspace::of_this_thread();
};

/// For a result of fewer tiles than there are threads. Each K block gets accumulators of its own, which are then added
/// in the order in which one thread would have added them.
void multiply_split_along_k(const Gemm& g, int64_t k_block, int64_t block_work) {
  const int64_t blocks = ceil_div(g.k, k_block), width = g.panels.padded_columns(), size = g.m * width;
  std::vector<int32_t> partial(blocks * size);
  parallel_for(blocks, block_work, [&](int64_t begin, int64_t end) {
    const DenormalsFlushed flushed;
    for (int64_t block = begin; block < end; ++block) {
      const Epilogue as_they_are{.result = {&partial[block * size], width, DType::i32}};
      PartRunner(g, as_they_are, block * k_block, std::min(g.k, (block + 1) * k_block))
          .run({0, g.m, 0, g.panels.count()});
    }
  });

  const DenormalsFlushed flushed;
  auto* floats = reinterpret_cast<float*>(partial.data());
  for (int64_t at = size; at < blocks * size; at += size) {
    if (g.kernel.accumulator_type == DType::f32) {
      simd::combine(simd::Binary::add, floats + at, 1, floats, 1, floats, size);
    } else {
      std::transform(&partial[at], &partial[at] + size, partial.begin(), partial.begin(), std::plus<uint32_t>());
    }
  }
  for (int64_t index = 0; index < g.panels.count(); ++index) {
    const Panel panel = g.panels[index];
    simd::apply_epilogue(g.epilogue.from(0, panel.first_column),
                         {.m = g.m,
                          .n = panel.columns,
                          .accumulators = as_words(&partial[panel.first_column]),
                          .accumulator_stride = width},
                         g.kernel.accumulator_type);
  }
}

}  // namespace

void multiply_panel(const MicroKernel& kernel, GemmBlock& block, Lookahead lookahead) {
  // So few rows only stream the weights, which the processor prefetches faster by itself.
  const bool looks_ahead =
      lookahead.shares > 0 && (block.m > std::ssize(kernel.gemv_widths) || kernel.gemv_widths[0] == 0);
  const auto run = [&](GemmBlock& piece) {
    const int64_t size = piece.k * piece.b_stride, share = lookahead.shares > 1 ? size / lookahead.shares : size;
    if (looks_ahead) piece.prefetch = {piece.b + size + share * lookahead.share, share};
    kernel.run(piece);
  };
  for (const int64_t k_block = even_block(block.k, kernel.most_k); block.k > k_block;) {
    GemmBlock piece = block;
    piece.k = k_block;
    piece.epilogue = piece.prefetched_output = nullptr;
    piece.prefetch = {};
    run(piece);
    block.k -= k_block;
    block.a = block.a.from(0, k_block);
    block.b += k_block * block.b_stride;
    block.initial = block.accumulators;
    block.initial_stride = block.accumulator_stride;
  }
  run(block);
}

void multiply_on_this_thread(const Gemm& g) {
  if (g.m > 0) PartRunner(g, g.epilogue, 0, g.k).run({0, g.m, 0, g.panels.count()});
}

void multiply(const Gemm& g) {
  const int64_t work_per_k = g.kernel.tile_rows * g.panels[0].stride;
  const GemmExtent extent{g.m,
                          g.panels.columns,
                          g.kernel.tile_rows,
                          g.panels.count(),
                          work_per_k * g.k / kMultiplyAddsPerOperation,
                          /*copies_panels=*/g.source != nullptr};
  const int64_t tiles = extent.tiles() * extent.panels;
  if (thread_count() == 1 || tiles * extent.tile_work < 2 * kWorkPerThread) {
    const DenormalsFlushed flushed;
    return multiply_on_this_thread(g);
  }
  if (const int64_t k_block = k_block_of(g); tiles < thread_count() && g.k > tiles * k_block)
    return multiply_split_along_k(g, k_block, tiles * work_per_k * k_block / kMultiplyAddsPerOperation);
  for_each_part(extent, [&](const GemmPart& part) {
    const DenormalsFlushed flushed;
    PartRunner(g, g.epilogue, 0, g.k).run(part);
  });
}

}  // namespace twinrun::cpu
