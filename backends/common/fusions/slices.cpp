#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"
#include "ops/common/wiring.h"
#include "ops/tensor/concat.h"
#include "runtime/core/elements.h"

#include <algorithm>
#include <utility>

namespace twinrun {

std::optional<Interval> requested_interval_of(const Node& slice) {
  const Type& data = slice.input(0)->type;
  const auto is_variable = [](const Wire* input) { return input != nullptr && input->type.constant() == nullptr; };
  if (!data.dims || std::any_of(slice.inputs.begin() + 1, slice.inputs.end(), is_variable)) return std::nullopt;
  const auto list = [&](const char* attribute, int input) {
    return slice.input(input) != nullptr ? to_ints(*slice.input(input)->type.constant())
                                         : NodeView(slice).ints_attr(attribute);
  };
  const Shape starts = list("starts", 1), ends = list("ends", 2), axes = list("axes", 3), steps = list("steps", 4);
  if (starts.size() != 1 || ends.size() != 1 || axes.size() > 1 || (!steps.empty() && steps != Shape{1}))
    return std::nullopt;
  return Interval{NodeView(slice).axis(axes.empty() ? 0 : axes[0], data.rank()), starts[0], ends[0]};
}

std::optional<Interval> interval_of(const Node& slice) {
  const std::optional<Interval> requested = requested_interval_of(slice);
  if (!requested) return std::nullopt;
  const Dim& size = (*slice.input(0)->type.dims)[requested->axis];
  if (!size.is_number()) return std::nullopt;
  const Interval kept{requested->axis, slice_position(requested->begin, size.number()),
                      slice_position(requested->end, size.number())};
  return kept.begin < kept.end ? std::optional(kept) : std::nullopt;
}

namespace {

using namespace pattern;

/// The size of each input along `axis`; empty unless the node is a Concat along that axis, which is certain to be
/// valid.
Shape part_sizes(const Node* concat, int64_t axis) {
  if (concat == nullptr || !concat->output()->type.shape() ||
      concat_axis(NodeView(*concat), concat->output()->type.rank()) != axis)
    return {};
  Shape sizes;
  for (const Wire* part : concat->inputs) {
    std::optional<Shape> shape = part->type.shape();
    if (!shape) return {};
    const Shape whole = *concat->output()->type.shape();
    sizes.push_back(std::exchange((*shape)[axis], whole[axis]));
    // An empty part may differ on other axes too, and then cannot stand for a piece of the result.
    if (*shape != whole) return {};
  }
  return sizes;
}

Outcome see_through_slice(Patch& p) {
  const std::optional<Interval> kept = interval_of(p.node());
  if (!kept) return {};
  const auto [axis, begin, end] = *kept;
  Wire* data = p.input(0);
  if ((*data->type.dims)[axis] == end - begin) return data;
  if (const Node* earlier = made_by(data, "Slice")) {
    const std::optional<Interval> first = interval_of(*earlier);
    if (!first || first->axis != axis) return {};
    return slice(p, earlier->input(0), axis, first->begin + begin, first->begin + end);
  }
  std::vector<Wire*> parts;
  int64_t start = 0;
  for (int i = 0; int64_t size : part_sizes(made_by(data, "Concat"), axis)) {
    const int64_t from = std::max<int64_t>(begin - start, 0), to = std::min(end - start, size);
    Wire* part = data->producer->input(i++);
    if (from < to) parts.push_back(to - from == size ? part : slice(p, part, axis, from, to));
    start += size;
  }
  return parts.empty() ? Outcome{} : parts.size() == 1 ? parts[0] : concat(p, parts, axis);
}

Outcome flatten_concat(Patch& p) {
  const int rank = p.node().output()->type.rank();
  if (rank < 1) return {};
  const int axis = concat_axis(p, rank);
  std::vector<Wire*> parts;
  for (Wire* part : p.node().inputs) {
    if (part->use_count() == 1 && !part_sizes(made_by(part, "Concat"), axis).empty()) {
      p.absorb(*part->producer);
      parts.insert(parts.end(), part->producer->inputs.begin(), part->producer->inputs.end());
    } else {
      parts.push_back(part);
    }
  }
  return parts == p.node().inputs ? Outcome{} : concat(p, parts, axis);
}

}  // namespace

RewritePass slice_simplifications() {
  return {{"merge-slices", {op("Slice")}, see_through_slice}, {"merge-concats", {op("Concat")}, flatten_concat}};
}

}  // namespace twinrun
