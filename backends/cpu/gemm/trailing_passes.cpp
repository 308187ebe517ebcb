#include "backends/cpu/gemm/trailing_passes.h"

#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/elementwise/unary_function.h"

namespace twinrun::cpu {

void TrailingPasses::add_input(const PrepareContext& c, int input, Layout output_layout) {
  const Shape shape = c.output_shape(), own = c.shape(input), strides = strides_of(shape, output_layout);
  const Layout layout = own.size() == shape.size() ? output_layout : Layout::plain;
  additions_.emplace_back(input, StridedLoop(shape, {strides, strides, broadcast_strides(own, layout, shape)}));
}

void TrailingPasses::operator()(const RunContext& r) const {
  for (const auto& [input, loop] : additions_) combine(simd::Binary::add, loop, r.out(), r.in(input), r.out());
  if (activation_) apply_in_parallel(*activation_, r.out(), r.out(), r.output().size());
}

}  // namespace twinrun::cpu
