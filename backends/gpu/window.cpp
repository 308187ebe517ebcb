#include "window.h"

namespace twinrun::gpu {

void require_image(const NodeView& node) {
  require_reals(node, 4);
  require(node.input(0).rank >= 3 && node.input(0).rank <= 5, "it needs one to three axes, known ahead");
}

Window::Window(const NodeView& node, Sizes window_taps) : taps(std::move(window_taps)) {
  const TensorView x = node.input(0), y = node.output();
  const size_t axes = taps.size();
  input.assign(x.shape + 2, x.shape + x.rank);
  output.assign(y.shape + 2, y.shape + y.rank);
  strides = node.ints_attr("strides", Sizes(axes, 1));
  dilations = node.ints_attr("dilations", Sizes(axes, 1));
  const std::string_view mode = node.string_attr("auto_pad", "NOTSET");
  const Sizes pads = mode == "VALID" ? Sizes(2 * axes) : node.ints_attr("pads", Sizes(2 * axes));
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t reach = (output[axis] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1;
    const int64_t total = std::max<int64_t>(0, reach - input[axis]);
    const bool is_same = mode.starts_with("SAME");
    before.push_back(!is_same ? pads[axis] : mode == "SAME_UPPER" ? total / 2 : total - total / 2);
    after.push_back(is_same ? total - before.back() : pads[axis + axes]);
  }
}

Window::Pixel Window::pixel(Writer& w, const Strides& image, std::span<const Code> at,
                            std::span<const Code> tap) const {
  Pixel found{"0", "true", "true"};
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    const Code p = w.let_int(code("$ * $ + $ * $ - $", at[axis], w.number(strides[axis]), tap[axis],
                                  w.number(dilations[axis]), w.number(before[axis])));
    found.offset += code(" + $ * $", p, w.number(image.steps[axis + 2]));
    found.is_inside += code(" && (uint)$ < $", p, w.number(input[axis]));
    found.is_declared += code(" && $ < $", p, w.number(input[axis] + after[axis]));
  }
  return found;
}

void Window::for_each_tap(Writer& w, const std::function<void(std::span<const Code>)>& statements) const {
  std::vector<Code> tap;
  const std::function<void()> nest = [&] {
    if (tap.size() == taps.size()) return statements(tap);
    w.loop("0", w.number(taps[tap.size()]), "1", [&](const Code& position) {
      tap.push_back(position);
      nest();
    });
  };
  nest();
}

}  // namespace twinrun::gpu
