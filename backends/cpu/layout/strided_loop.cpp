#include "backends/cpu/layout/strided_loop.h"

#include "runtime/core/shape.h"

namespace twinrun::cpu {

template <int Operands>
BasicStridedLoop<Operands>::BasicStridedLoop(const Shape& shape, const std::vector<Shape>& strides)
    : size_(element_count(shape)) {
  std::vector<Axis> axes;
  for (size_t axis = 0; axis < shape.size() && size_ > 0; ++axis) {
    if (shape[axis] == 1) continue;
    Axis& added = axes.emplace_back(shape[axis]);
    for (size_t operand = 0; operand < strides.size(); ++operand) added.strides.at(operand) = strides[operand][axis];
  }
  std::ranges::sort(axes, std::greater(), [](const Axis& axis) { return axis.strides[0]; });
  for (const Axis& axis : axes) {
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * axis.size; };
    if (!axes_.empty() && std::ranges::equal(axes_.back().strides, axis.strides, continues)) {
      axes_.back() = {axes_.back().size * axis.size, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.emplace_back(1).strides.fill(1);
}

template <int Operands>
auto BasicStridedLoop<Operands>::offsets_of(int64_t position) const -> Offsets {
  Offsets offsets{};
  for (auto axis = axes_.rbegin(); position > 0; position /= axis->size, ++axis) {
    for (int i = 0; i < kMostOperands; ++i) offsets[i] += position % axis->size * axis->strides[i];
  }
  return offsets;
}

template class BasicStridedLoop<StridedLoop::kMostOperands>;
template class BasicStridedLoop<WideStridedLoop::kMostOperands>;

}  // namespace twinrun::cpu
