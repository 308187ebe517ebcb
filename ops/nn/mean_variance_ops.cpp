// MeanVarianceNormalization. The standard's own body takes the variance as a difference of squares, which cancels.
#include <numeric>

#include "ops/common/op.h"
#include "ops/nn/moments.h"

namespace twinrun {
namespace {

/// The standard adds this to the deviation, not to the variance.
constexpr double kEpsilon = 1e-9;

/// As for a reduction, an empty list means all axes.
std::vector<int> normalized_axes(const ShapeContext& c) {
  std::vector<int> axes = c.axes(c.has_attr("axes") ? c.ints_attr("axes") : Shape{0, 2, 3}, c.rank(0));
  if (!axes.empty()) return axes;
  axes.resize(c.rank(0));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void mean_variance_shape(ShapeContext& c) {
  same_shape(c);
  normalized_axes(c);
}

void mean_variance_reference(ReferenceContext& c) {
  const Shape shape = c.shape(0);
  std::vector<double> values = c.doubles(0);
  if (values.empty()) return;
  Shape kept = shape, index(shape.size(), 0);
  for (int axis : normalized_axes(c)) kept[axis] = 1;
  const Shape strides = broadcast_strides(kept, shape);
  const auto for_each_element = [&](const auto& visit) {
    for (double& value : values) {
      visit(value, std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
      next_index(index, shape);
    }
  };
  std::vector<std::vector<double>> groups(element_count(kept));
  for_each_element([&](double value, int64_t group) { groups[group].push_back(value); });
  std::vector<Moments> moments(groups.size());
  std::ranges::transform(groups, moments.begin(), moments_of);
  for_each_element([&](double& value, int64_t group) {
    value = (value - moments[group].mean) / (std::sqrt(moments[group].variance) + kEpsilon);
  });
  c.store(0, values);
}

}  // namespace

void add_mean_variance_ops(OpRegistry& ops) {
  ops.add({.name = "MeanVarianceNormalization",
           .since = 9,
           .attributes = "axes",
           .types = kFloats,
           .shape = mean_variance_shape,
           .reference = mean_variance_reference});
}

}  // namespace twinrun
