#include "backends/cpu/elementwise/broadcast.h"

#include "runtime/core/shape.h"

namespace twinrun::cpu {

Shape broadcast_strides(const Shape& from, Layout layout, const Shape& to) {
  Shape strides = strides_of(from, layout);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Kernel elementwise_layouts(const KernelRequest& request) {
  Kernel kernel;
  bool any_arrives_so = false;
  for (int i = 0; i < request.input_count(); ++i) {
    const Type& type = request.type(i);
    // With at most one axis that is longer than 1, every layout is the same.
    const bool is_vector = type.dims && std::ranges::count(*type.dims, Dim(1)) + 1 >= type.rank();
    const bool has_full_rank = type.dims && type.rank() == request.output_type().rank();
    const bool arrives_so = request.layout(i) == Layout::channels_last && has_full_rank;
    if (request.has_input(i) && !is_vector && !has_full_rank) return {};
    kernel.input_layouts.push_back(arrives_so || (has_full_rank && !is_vector) ? Layout::channels_last : Layout::plain);
    any_arrives_so = any_arrives_so || arrives_so;
  }
  kernel.output_layout = Layout::channels_last;
  return any_arrives_so ? kernel : Kernel{};
}

StridedLoop elementwise_loop(const PrepareContext& c, const Kernel& layouts, std::initializer_list<int> inputs) {
  const Shape shape = c.output_shape();
  std::vector<Shape> strides{strides_of(shape, layouts.output_layout)};
  for (int input : inputs)
    strides.push_back(broadcast_strides(c.shape(input), layouts.input_placement(input).layout, shape));
  return {shape, strides};
}

int overwritable_input(const PrepareContext& c, std::initializer_list<int> inputs) {
  for (int input : inputs) {
    if (c.may_overwrite(input) && c.dtype(input) == c.output_type(0).dtype &&
        element_count(c.shape(input)) == element_count(c.output_shape()))
      return input;
  }
  return -1;
}

void combine(simd::Binary kind, const StridedLoop& loop, const float* a, const float* b, float* y) {
  const StridedLoop::Offsets &steps = loop.steps(), &strides = loop.row_strides();
  loop.for_each_block(1, [&](const StridedLoop::Offsets& at, int64_t length, int64_t rows) {
    simd::combine(kind, {a + at[1], steps[1], strides[1]}, {b + at[2], steps[2], strides[2]}, y + at[0], length, rows);
  });
}

}  // namespace twinrun::cpu
