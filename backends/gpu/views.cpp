// Operators that strides can express.
#include "operators.h"

namespace twinrun::gpu {
namespace {

/// All inputs but the first hold sizes or axes.
Offer offer_view(const NodeView& /*node*/) { return {"copy", TWINRUN_AS_VIEW, ~uint64_t{1}}; }

std::optional<Strides> reshaped(const NodeView& node, const Strides& x) { return x.reshaped(node.output().sizes()); }

std::optional<Strides> expanded(const NodeView& node, const Strides& x) {
  return x.broadcast_to(node.output().sizes());
}

std::optional<Strides> transposed(const NodeView& node, const Strides& x) {
  Sizes reversed(x.rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return x.permuted(node.ints_attr("perm", reversed));
}

std::optional<Strides> sliced(const NodeView& node, const Strides& x) {
  const Sizes starts = list_from(node, "starts", 1), axes = list_from(node, "axes", 3), steps = list_from(node, "", 4);
  Strides y{node.output().sizes(), x.steps, x.offset};
  for (size_t i = 0; i < starts.size() && node.output().size() > 0; ++i) {
    const int64_t axis = axes.empty() ? static_cast<int64_t>(i) : from_front(axes[i], node.output().rank);
    const int64_t length = x.sizes[axis];
    y.offset += std::clamp<int64_t>(starts[i] < 0 ? starts[i] + length : starts[i], 0, length - 1) * x.steps[axis];
    if (!steps.empty() && y.sizes[axis] > 1) y.steps[axis] *= steps[i];
  }
  return y;
}

/// For one whose lengths only a run can tell. Any other has become Slices.
std::vector<Launch> split(const plugin::Call& call, const Hardware& hardware) {
  const NodeView node = call.node();
  const int64_t axis = from_front(node.int_attr("axis", 0), node.input(0).rank);
  View from{node.raw().inputs[0], Strides::dense(node.input(0).sizes())};
  std::vector<Launch> launches;
  for (size_t i = 0; i < node.output_count(); ++i) {
    from.strides.sizes = node.output(i).sizes();
    Writer w(call, hardware);
    launches.push_back(w.for_each(node.output(i).size(),
                                  [&](const Code& at) { w.store(node.raw().outputs[i], at, w.element(from, at)); }));
    launches.back().bytes = 2 * static_cast<int64_t>(node.output(i).byte_size());
    from.strides.offset += from.strides.sizes[axis] * from.strides.steps[axis];
  }
  return launches;
}

Offer offer_split(const NodeView& node) {
  for (size_t i = 0; i < node.output_count(); ++i) require(node.has_output(i), "it gives all parts");
  return {"copy", TWINRUN_ALONE, 0b10};
}

}  // namespace

Sizes list_from(const NodeView& node, std::string_view attribute, size_t input) {
  if (!node.has_input(input)) return node.ints_attr(attribute);
  const TensorView list = node.input(input);
  const auto widened = [](const auto elements) { return Sizes(elements.begin(), elements.end()); };
  return list.dtype == TWINRUN_INT32 ? widened(list.elements<int32_t>()) : widened(list.elements<int64_t>());
}

void add_views(Operators& operators) {
  for (const char* op : {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
    operators[op] = {offer_view, reshaped};
  operators["Expand"] = {offer_view, expanded};
  operators["Slice"] = {offer_view, sliced};
  operators["Transpose"] = {offer_view, transposed};
  operators["Split"] = {.offer = offer_split, .pieces = split};
}

}  // namespace twinrun::gpu
