// The one kernel for products of matrices, which matmuls and convolutions fill in.
#pragma once

#include "writer.h"

namespace twinrun::gpu {

/// Writes the statements for one element, and returns it. It gets a row of A or a column of B, and a depth.
using Reader = std::function<Code(const Code& line, const Code& depth)>;

struct Factor {
  Reader read;
  /// Whether neighbours in memory differ in their depth.
  bool runs_deep;
};

/// The columns that one B gives.
struct Columns {
  int64_t count;
  Factor b;
  std::function<void(const Code& row, const Code& column, const Code& sum)> finish;
};

struct Product {
  int64_t matrices, rows, depth;
  /// Is told the number of the work group's matrix, before any element is read.
  std::function<void(const Code& matrix)> start;
  Factor a;
  std::vector<Columns> parts;
};

Launch multiply_in_tiles(Writer& w, const Product& product);

}  // namespace twinrun::gpu
