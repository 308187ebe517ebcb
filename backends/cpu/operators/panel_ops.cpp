// Panels(b) is a matrix that comes with each run, packed for the GEMM driver.
#include "backends/common/fused/decomposed.h"
#include "ops/common/op.h"
#include "ops/common/wiring.h"

namespace twinrun::cpu {
namespace {

/// The columns of a matrix, or of its transpose, in panels of the given widths, each row after row. Spare columns
/// hold 1.
void panels_shape(ShapeContext& c) {
  int64_t columns = 0;
  for (int64_t width : c.ints_attr("widths")) columns += width;
  c.set_dims(0, {c.dim(0, c.int_attr("transposed")) * columns});
}

Wire* expand_panels(Expansion& e) {
  Wire* matrix = e.flag_attr("transposed") ? e.add("Transpose", {e.input(0)}) : e.input(0);
  const Shape shape = *matrix->type.shape();
  const int64_t spare = e.node().output()->type.dims->front().number() / shape[0] - shape[1];
  matrix = e.add("Pad", {matrix, e.ints({0, 0, 0, spare}), e.scalar_like(matrix, 1)});
  std::vector<Wire*> panels;
  for (int64_t left = 0; int64_t width : e.ints_attr("widths")) {
    panels.push_back(e.add("Reshape", {slice(e, matrix, 1, left, left + width), e.ints({-1})}));
    left += width;
  }
  return concat(e, panels, 0);
}

}  // namespace

void add_panel_ops(OpRegistry& ops) {
  add_decomposed(ops, {.name = "Panels", .attributes = "transposed widths", .shape = panels_shape}, expand_panels);
}

}  // namespace twinrun::cpu
