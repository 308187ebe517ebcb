// Pad, in the layout in which the data arrives: the kept part is copied, and then the borders, axis by axis.
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_copy.h"
#include "ops/tensor/pad.h"

namespace twinrun::cpu {
namespace {

struct Border {
  StridedCopy copy;
  int64_t to, from;
};

Prepared prepare_pad(const PrepareContext& c, Layout layout) {
  const Padding padding = padding_of(c);
  const Shape input = c.shape(0), output = c.output_shape(), from = strides_of(input, layout),
              to = strides_of(output, layout);
  const size_t width = byte_width(c.dtype(0));
  if (input == output && padding.begin == Shape(input.size(), 0)) return {.shares_input = 0};
  Shape filled(input.size());
  int64_t source = 0, corner = 0;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    filled[axis] = input[axis] + std::min<int64_t>(padding.begin[axis], 0) + std::min<int64_t>(padding.end[axis], 0);
    if (filled[axis] <= 0) return {.refusal = "needs some of the data to be kept"};
    source += std::max<int64_t>(-padding.begin[axis], 0) * from[axis];
    corner += std::max<int64_t>(padding.begin[axis], 0) * to[axis];
  }
  const Border centre{{filled, to, from, width}, corner, source};

  // `filled` and `corner` grow to describe what is written so far. Modes other than constant copy from there.
  const bool is_constant = padding.mode == PadMode::constant;
  std::vector<Border> borders;
  for (int axis = 0; axis < std::ssize(input); ++axis) {
    const int64_t first = std::max<int64_t>(padding.begin[axis], 0), last = first + filled[axis];
    corner -= first * to[axis];
    const std::vector<int64_t> sources = is_constant ? Shape{} : pad_sources(padding, axis, input[axis]);
    for (int64_t at = first > 0 ? 0 : last; at < output[axis];
         at = at + filled[axis] == first ? last : at + filled[axis]) {
      filled[axis] = !is_constant ? 1 : at < first ? first : output[axis] - last;
      const int64_t twin = is_constant ? 0 : corner + (sources[at] + padding.begin[axis]) * to[axis];
      borders.push_back({{filled, to, is_constant ? Shape(to.size(), 0) : to, width}, corner + at * to[axis], twin});
    }
    filled[axis] = output[axis];
  }
  return {.run = [=, value = pad_value(c).clone()](const RunContext& r) {
    centre.copy(r.out<void>(), r.in<void>(0), centre.to, centre.from);
    for (const Border& border : borders)
      border.copy(r.out<void>(), is_constant ? value.data() : r.out<void>(), border.to, border.from);
  }};
}

Offer make_pad(const KernelRequest& request) {
  const Layout layout = request.layout(0);
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_pad(c, layout); },
                .input_layouts = {layout},
                .output_layout = layout};
}

}  // namespace

void add_pad_kernels(KernelTable& table) { table.add({"Pad"}, {"pad.strided", kWholeBytes, make_pad}); }

}  // namespace twinrun::cpu
