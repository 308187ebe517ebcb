#include "tiles.h"

namespace twinrun::gpu {
namespace {

/// A work group computes one tile of the result. Each of its work items has a few sums in registers. Where the tile has
/// too few for all, several items share each sum, and take turns along the depth.
struct Tile {
  int64_t rows, columns, depth, item_rows, item_columns, group_size = 256;

  int64_t items_across() const { return columns / item_columns; }
  int64_t items() const { return rows / item_rows * items_across(); }
  int64_t turns() const { return group_size / items(); }
};

/// The largest that leaves no compute unit idle, and is not mostly padding.
Tile tile_for(const Product& product, const Hardware& hardware) {
  constexpr int64_t kBusyItems = 256;
  int64_t columns = 0;
  for (const Columns& part : product.parts) columns += part.count;
  if (product.rows <= 2) return {1, 32, 64, 1, 1};
  for (const Tile& tile : {Tile{64, 64, 16, 8, 8, 64}, Tile{64, 64, 16, 4, 4}, Tile{32, 32, 32, 4, 4}}) {
    const int64_t tiles = product.matrices * tiles_of(product.rows, tile.rows) * tiles_of(columns, tile.columns);
    if (tiles * tile.group_size >= hardware.compute_units * kBusyItems && 2 * product.rows > tile.rows &&
        2 * columns > tile.columns)
      return tile;
  }
  return {16, 16, 64, 2, 2};
}

class TiledKernel {
 public:
  TiledKernel(Writer& w, const Product& product) : w_(w), product_(product), tile_(tile_for(product, w.hardware())) {}

  Launch write() {
    // The sums take the operands' place at the end. Padding keeps a transposing write off one bank.
    const int64_t a_size = tile_.depth * padded(tile_.rows), b_size = tile_.depth * padded(tile_.columns);
    w_.line("local float shared[$] __attribute__((aligned(16)));",
            std::max(a_size + b_size, tile_.turns() * tile_.rows * tile_.columns));
    w_.line("local float *const a_tile = shared, *const b_tile = shared + $;", a_size);
    w_.line("const int item = get_local_id(0), turn = item / $;", tile_.items());
    w_.line("const int first_row = item % $ / $ * $, first_column = item % $ * $;", tile_.items(), tile_.items_across(),
            tile_.item_rows, tile_.items_across(), tile_.item_columns);
    const int64_t groups = find_tile();
    w_.line("float sums[$][$] = {{0}};", tile_.item_rows, tile_.item_columns);
    depth_ = w_.number(product_.depth);
    w_.loop("0", depth_, std::to_string(tile_.depth), [&](const Code& start) {
      fill("a_tile", product_.a, tile_.rows, row_, rows_, start);
      for_own_part([&](const Columns& part, const Code& count) {
        fill("b_tile", part.b, tile_.columns, column_, count, start);
      });
      w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
      accumulate();
      w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    });
    give_sums();
    return w_.launch(groups, tile_.group_size);
  }

 private:
  static int64_t padded(int64_t width) { return width == 1 ? 1 : width + 4; }

  /// Returns the number of work groups.
  int64_t find_tile() {
    int64_t across = 0;
    Sizes starts;
    for (const Columns& part : product_.parts) {
      starts.push_back(across);
      across += tiles_of(part.count, tile_.columns);
      counts_.push_back(w_.number(part.count));
    }
    const Sizes tiles{product_.matrices, tiles_of(product_.rows, tile_.rows), across};
    const std::vector<Code> at = w_.coordinates(w_.let_int("get_group_id(0)"), tiles);
    rows_ = w_.number(product_.rows);
    row_ = w_.let_int(code("$ * $", at[1], tile_.rows));
    column_ = w_.let_int(code("$ * $", at[2], tile_.columns));
    part_ = w_.let_int("0");
    for (size_t i = 1; i < starts.size(); ++i) {
      const Code start = w_.number(starts[i]);
      w_.line("if ($ >= $) { $ = $; $ = ($ - $) * $; }", at[2], start, part_, i, column_, at[2], start, tile_.columns);
    }
    product_.start(at[0]);
    return gpu::product(tiles);
  }

  void for_own_part(const std::function<void(const Columns&, const Code& count)>& statements) {
    for (size_t i = 0; i < counts_.size(); ++i)
      w_.block(code("if ($ == $)", part_, i), [&] { statements(product_.parts[i], counts_[i]); });
  }

  /// Neighbouring work items read neighbours in memory. Zeros stand for what lies beyond the matrix.
  void fill(const Code& tile, const Factor& factor, int64_t width, const Code& first, const Code& count,
            const Code& start) {
    const bool runs_deep = factor.runs_deep || width == 1;
    const int64_t fast_size = runs_deep ? tile_.depth : width, slow_size = runs_deep ? width : tile_.depth;
    const Code fast = w_.let_int(code("item % $", fast_size));
    w_.loop(code("item / $", fast_size), std::to_string(slow_size), std::to_string(tile_.group_size / fast_size),
            [&](const Code& slow) {
              const Code &across = runs_deep ? slow : fast, &along = runs_deep ? fast : slow;
              const Code line = w_.let_int(code("$ + $", first, across)),
                         depth = w_.let_int(code("$ + $", start, along));
              const Code element = w_.let("float", "0");
              w_.block(code("if ($ < $ && $ < $)", line, count, depth, depth_),
                       [&] { w_.line("$ = $;", element, factor.read(line, depth)); });
              w_.line("$[$ * $ + $] = $;", tile, along, padded(width), across, element);
            });
  }

  void for_each_sum(const std::function<void(int64_t row, int64_t column)>& statement) const {
    for (int64_t row = 0; row < tile_.item_rows; ++row) {
      for (int64_t column = 0; column < tile_.item_columns; ++column) statement(row, column);
    }
  }

  void accumulate() {
    w_.line("#pragma unroll");
    w_.block(code("for (int step = 0; step < $; ++step)", tile_.depth / tile_.turns()), [&] {
      w_.line("const int k = step * $ + turn;", tile_.turns());
      w_.line("local const float *a = a_tile + k * $ + first_row, *b = b_tile + k * $ + first_column;",
              padded(tile_.rows), padded(tile_.columns));
      for_each_sum([&](int64_t row, int64_t column) {
        w_.line("sums[$][$] = fma(a[$], b[$], sums[$][$]);", row, column, row, column, row, column);
      });
    });
  }

  /// By way of local memory, so that the epilogue is written once, and neighbouring work items store neighbours.
  void give_sums() {
    const int64_t size = tile_.rows * tile_.columns;
    for_each_sum([&](int64_t row, int64_t column) {
      w_.line("shared[turn * $ + (first_row + $) * $ + first_column + $] = sums[$][$];", size, row, tile_.columns,
              column, row, column);
    });
    w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    w_.loop("item", std::to_string(size), std::to_string(tile_.group_size), [&](const Code& at) {
      const Code row = w_.let_int(code("$ + $ / $", row_, at, tile_.columns)),
                 column = w_.let_int(code("$ + $ % $", column_, at, tile_.columns));
      const Code sum = w_.let("float", code("shared[$]", at));
      for (int64_t turn = 1; turn < tile_.turns(); ++turn) w_.line("$ += shared[$ + $];", sum, turn * size, at);
      for_own_part([&](const Columns& part, const Code& count) {
        w_.block(code("if ($ < $ && $ < $)", row, rows_, column, count), [&] { part.finish(row, column, sum); });
      });
    });
  }

  Writer& w_;
  const Product& product_;
  Tile tile_;
  /// The tile's first row and column, and the part that it is in.
  Code row_, column_, part_;
  Code rows_, depth_;
  std::vector<Code> counts_;
};

}  // namespace

Launch multiply_in_tiles(Writer& w, const Product& product) { return TiledKernel(w, product).write(); }

}  // namespace twinrun::gpu
