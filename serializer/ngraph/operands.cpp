#include "serializer/ngraph/operands.h"

namespace twinrun::ngraph {

const Ints& list(const NodeView& node, std::string_view name) {
  if (!node.has_attr(name)) node.fail("the attribute '{}' is missing", name);
  return node.ints_attr(name);
}

const Ints& list(const NodeView& node, std::string_view name, size_t count) {
  const Ints& values = list(node, name);
  if (values.size() != count) node.fail("'{}' is {}; expected {} entries", name, values, count);
  return values;
}

void require_all(const NodeView& node, std::string_view name, int64_t only) {
  const Ints& values = node.ints_attr(name);
  if (values != Ints(values.size(), only)) node.fail("'{}' is {}; only {} is supported", name, values, only);
}

Wire* with_shape(const NodeView& node, std::string_view what, Wire* wire, const Shape& expected) {
  if (shape_of(wire) != expected) node.fail("{} has the shape {}; expected {}", what, shape_of(wire), expected);
  return wire;
}

Wire* slice(Expansion& e, Wire* wire, const Ints& lower, const Ints& upper, const Ints& steps) {
  const Shape shape = shape_of(wire);
  Ints starts, ends, axes, strides;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t step = steps.empty() ? 1 : steps[axis];
    if (lower[axis] < 0 || lower[axis] > upper[axis] || upper[axis] > shape[axis])
      e.fail("the box from {} to {} does not lie within the shape {}", lower, upper, shape);
    if (step < 1) e.fail("the strides {} must be positive", steps);
    if (upper[axis] - lower[axis] == shape[axis] && step == 1) continue;
    starts.push_back(lower[axis]);
    ends.push_back(upper[axis]);
    axes.push_back(axis);
    strides.push_back(step);
  }
  if (axes.empty()) return wire;
  Wire* const stepping = strides != Ints(strides.size(), 1) ? e.ints(strides) : nullptr;
  return e.add("Slice", {wire, e.ints(starts), e.ints(ends), e.ints(axes), stepping});
}

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace twinrun::ngraph
