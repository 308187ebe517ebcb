#include "ops/nn/window.h"

#include "ops/common/op.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

enum class AutoPad : uint8_t { notset, same_upper, same_lower, valid };

/// No real window comes near this, and below it no sum or product of two sizes overflows.
constexpr int64_t kLargestSetting = int64_t{1} << 30;

AutoPad auto_pad_of(const NodeView& node) {
  if (node.string_attr("auto_pad", "").empty()) return AutoPad::notset;
  return static_cast<AutoPad>(node.choice_attr("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
}

Shape checked_list(const NodeView& node, std::string_view name, Shape list, size_t count, int64_t least) {
  if (list.empty()) list.assign(count, least);
  if (list.size() != count || std::ranges::any_of(list, [&](int64_t x) { return x < least || x > kLargestSetting; })) {
    node.fail("{} is {}; expected {} numbers from {} to {}", name, list, count, least, kLargestSetting);
  }
  return list;
}

Window settings_of(const NodeView& node, const Shape& kernel) {
  const size_t rank = kernel.size();
  const Shape pads =
      checked_list(node, "pads", auto_pad_of(node) == AutoPad::notset ? node.ints_attr("pads") : Shape{}, 2 * rank, 0);
  return {.input = Shape(rank),
          .kernel = checked_list(node, "the kernel's shape", kernel, rank, 1),
          .strides = checked_list(node, "strides", node.ints_attr("strides"), rank, 1),
          .dilations = checked_list(node, "dilations", node.ints_attr("dilations"), rank, 1),
          .pads_begin = {pads.begin(), pads.begin() + std::ssize(kernel)},
          .pads_end = {pads.begin() + std::ssize(kernel), pads.end()},
          .output = Shape(rank)};
}

void resolve_axis(const NodeView& node, Window& w, size_t axis, int64_t size) {
  const AutoPad mode = auto_pad_of(node);
  const int64_t stride = w.strides[axis];
  w.input[axis] = size;
  if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
    w.output[axis] = ceil_div(size, stride);
    const int64_t total = std::max<int64_t>(0, (w.output[axis] - 1) * stride - size + w.extent(axis));
    w.pads_begin[axis] = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
    w.pads_end[axis] = total - w.pads_begin[axis];
    return;
  }
  const int64_t padded = checked_add(size, w.pads_begin[axis] + w.pads_end[axis]);
  const bool rounds_up = node.flag_attr("ceil_mode");
  const int64_t room = padded - w.extent(axis) + (rounds_up ? stride - 1 : 0);
  if (room < 0)
    node.fail("the window spans {} on spatial axis {}, but the padded input has only {}", w.extent(axis), axis, padded);
  w.output[axis] = room / stride + 1;
  // Rounding up adds no window that would start in the padding at the end.
  if (rounds_up && (w.output[axis] - 1) * stride >= size + w.pads_begin[axis]) --w.output[axis];
}

/// Empty unless the node names its output's sizes. Some exporters put the batch and channel axes in front of them.
Shape declared_output(const NodeView& node, size_t rank) {
  const Shape& sizes = node.ints_attr("output_shape");
  if (sizes.empty()) return sizes;
  return checked_list(node, "output_shape", sizes.size() == rank + 2 ? spatial_part(sizes) : sizes, rank, 0);
}

void resolve_transposed_axis(const NodeView& node, Window& w, size_t axis, int64_t size) {
  const AutoPad mode = auto_pad_of(node);
  const Shape declared = declared_output(node, w.kernel.size());
  const int64_t extra =
      checked_list(node, "output_padding", node.ints_attr("output_padding"), w.kernel.size(), 0)[axis];
  const int64_t reached = checked_add(checked_multiply(size - 1, w.strides[axis]), w.extent(axis));
  const int64_t uncropped = checked_add(reached, extra);
  w.input[axis] = size;
  if (!declared.empty() || mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
    w.output[axis] = declared.empty() ? checked_multiply(size, w.strides[axis]) : declared[axis];
    const int64_t total = std::max<int64_t>(0, uncropped - w.output[axis]);
    // Before opset 11, the equations for output_shape put the odd cell on the other side.
    const bool odd_cell_last = (mode == AutoPad::same_upper) != (node.opset() < 11 && !declared.empty());
    w.pads_begin[axis] = odd_cell_last ? total / 2 : total - total / 2;
  } else {
    w.output[axis] = uncropped - w.pads_begin[axis] - w.pads_end[axis];
    if (w.output[axis] < 0) node.fail("pads crops more than the {} positions of spatial axis {}", uncropped, axis);
  }
  w.pads_end[axis] = reached - w.pads_begin[axis] - w.output[axis];
}

void require_one_size_per_axis(const NodeView& node, const Dims& input, const Shape& kernel) {
  if (input.size() != kernel.size()) node.fail("the kernel's shape {} does not fit the spatial axes {}", kernel, input);
}

}  // namespace

Window window_of(const NodeView& node, const Shape& input, const Shape& kernel) {
  Window window = settings_of(node, kernel);
  for (size_t axis = 0; axis < kernel.size(); ++axis) resolve_axis(node, window, axis, input.at(axis));
  return window;
}

Dims window_output(const NodeView& node, const Dims& input, const Shape& kernel) {
  require_one_size_per_axis(node, input, kernel);
  Window w = settings_of(node, kernel);
  const bool is_same = auto_pad_of(node) == AutoPad::same_upper || auto_pad_of(node) == AutoPad::same_lower;
  Dims output;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (input[axis].is_number()) {
      resolve_axis(node, w, axis, input[axis].number());
      output.emplace_back(w.output[axis]);
    } else {
      const bool keeps_size =
          w.strides[axis] == 1 && (is_same || w.pads_begin[axis] + w.pads_end[axis] == w.extent(axis) - 1);
      output.push_back(keeps_size ? input[axis] : Dim::symbol());
    }
  }
  return output;
}

Window transposed_window_of(const NodeView& node, const Shape& input, const Shape& kernel) {
  Window window = settings_of(node, kernel);
  for (size_t axis = 0; axis < kernel.size(); ++axis) resolve_transposed_axis(node, window, axis, input.at(axis));
  return window;
}

Dims transposed_window_output(const NodeView& node, const Dims& input, const Shape& kernel) {
  require_one_size_per_axis(node, input, kernel);
  Window w = settings_of(node, kernel);
  const Shape declared = declared_output(node, kernel.size());
  if (!declared.empty()) return to_dims(declared);
  Dims output = unknown_dims(kernel.size());
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (!input[axis].is_number()) continue;
    resolve_transposed_axis(node, w, axis, input[axis].number());
    output[axis] = w.output[axis];
  }
  return output;
}

std::vector<int64_t> window_taps(const Window& w) {
  std::vector<int64_t> taps = working_space<int64_t>(element_count(w.kernel), element_count(w.output));
  Shape tap(w.kernel.size(), 0), at(w.output.size(), 0);
  for (int64_t& position : taps) {
    int64_t outside = 0;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const int64_t x = at[axis] * w.strides[axis] + tap[axis] * w.dilations[axis] - w.pads_begin[axis];
      if (x < 0 || x >= w.input[axis])
        outside = std::min(outside, x < w.input[axis] + w.pads_end[axis] ? kInPadding : kPastPadding);
      position = outside < 0 ? outside : position * w.input[axis] + x;
    }
    if (!next_index(at, w.output)) next_index(tap, w.kernel);
  }
  return taps;
}

}  // namespace twinrun
