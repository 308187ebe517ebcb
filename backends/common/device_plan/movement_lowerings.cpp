#include <algorithm>

#include "backends/common/device_plan/rewrites.h"
#include "ops/common/wiring.h"
#include "ops/vision/resize.h"
#include "runtime/core/elements.h"

namespace twinrun {
namespace {

Outcome split_into_slices(Patch& p) {
  const int rank = p.input(0)->type.rank();
  const auto is_sized = [&](const Wire* part) {
    return part != nullptr && part->type.rank() == rank && known_size(p, part, p.int_attr("axis", 0));
  };
  if (rank < 1 || !std::ranges::all_of(p.node().outputs, is_sized)) return {};
  const int axis = p.axis(p.int_attr("axis", 0), rank);
  // Slices would hide that the lengths do not add up.
  if (!known_size(p, p.input(0), axis)) return {};
  std::vector<Wire*> parts;
  for (int64_t start = 0; const Wire* part : p.node().outputs) {
    const int64_t end = start + known_size(p, part, axis).value_or(0);
    parts.push_back(slice(p, p.input(0), axis, std::exchange(start, end), end));
  }
  return parts;
}

/// The same Resize of 0, 1, 2 and so on tells which positions of an axis are taken. That follows from the shapes, so
/// the reference kernel works it out ahead, ties and all.
Outcome resize_by_gathers(Patch& p) {
  const Node& resize = p.node();
  const Type &before = p.input(0)->type, &after = resize.output()->type;
  if (before.rank() < 2 || after.rank() != before.rank() || resize_mode(p) != ResizeMode::nearest ||
      p.has_attr("axes") || p.string_attr("coordinate_transformation_mode", "") == "tf_crop_and_resize" ||
      p.string_attr("keep_aspect_ratio_policy", "stretch") != "stretch")
    return {};
  const auto is_list = [&](const Wire* wire) { return wire != nullptr && wire->type.shape() == Shape{before.rank()}; };
  const auto list = std::find_if(resize.inputs.begin() + 1, resize.inputs.end(), is_list);
  if (list == resize.inputs.end()) return {};
  const bool has_sizes = (*list)->type.dtype == DType::i64;
  const Tensor* scales = has_sizes ? nullptr : (*list)->type.constant();
  if (has_sizes ? !(*list)->type.sizes && (*list)->type.constant() == nullptr : scales == nullptr) return {};

  Wire* y = p.input(0);
  for (int axis = 0; axis < before.rank(); ++axis) {
    const bool is_kept = has_sizes ? (*before.dims)[axis] == (*after.dims)[axis] : get_double(*scales, axis) == 1;
    if (is_kept) continue;
    std::vector<Wire*> inputs = resize.inputs;
    inputs[0] = positions_below(p, size_of(p, p.input(0), axis));
    inputs[list - resize.inputs.begin()] = slice(p, *list, 0, axis, axis + 1);
    y = p.add("Gather", {y, p.add_like(resize, inputs).front()}, {{"axis", int64_t{axis}}});
  }
  return y;
}

}  // namespace

RewritePass movement_lowerings() {
  using namespace pattern;
  return {{"split-into-slices", {op("Split")}, split_into_slices},
          {"resize-by-gathers", {op("Resize"), op("Upsample")}, resize_by_gathers}};
}

}  // namespace twinrun
