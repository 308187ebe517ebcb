#include "api/growth.h"

#include <algorithm>
#include <numeric>

#include "runtime/core/permutation.h"
#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

/// Gives the readers of `old` the Transpose of `stored`, which a backend can fold into their strides. Those that want
/// only its sizes must not keep that Transpose alive.
void read_through(Expansion& e, Wire* old, Wire* stored, const Shape& back) {
  for (Node* reader : std::list(old->consumers)) {
    if (!reader->is("Shape")) continue;
    const NodeView view(*reader);
    Wire* sizes = e.add("Gather", {e.add("Shape", {stored}), e.ints(back)});
    e.graph().replace_uses(reader->output(), e.add("Slice", {sizes, e.ints({view.int_attr("start", 0)}),
                                                             e.ints({view.int_attr("end", std::ssize(back))})}));
  }
  Wire* turned = e.add("Transpose", {stored}, {{"perm", back}});
  turned->type.dims = old->type.dims;
  e.graph().replace_uses(old, turned);
}

}  // namespace

Shape grow_in_place(Graph& graph, size_t input, size_t output) {
  Wire *past = graph.inputs()[input], *present = graph.outputs()[output].wire;
  const Wire* joined = present;
  while (joined->producer != nullptr && joined->producer->is("Identity")) joined = joined->producer->input(0);
  const Node* concat = joined->producer;
  if (concat == nullptr || !concat->is("Concat") || concat->inputs.size() != 2 || concat->input(0) != past ||
      !past->type.dims || !(kNumbers | kBool).contains(past->type.dtype))
    return {};
  const int axis = NodeView(*concat).axis(NodeView(*concat).int_attr("axis", 1), past->type.rank());
  Shape order(past->type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Shape back = inverse_of(order);

  Wire* in_model_order = graph.add_wire();
  in_model_order->type = past->type;
  graph.replace_uses(past, in_model_order);
  for (size_t i = 0; i < order.size(); ++i) (*past->type.dims)[i] = (*in_model_order->type.dims)[order[i]];
  Expansion at_start(graph, *concat, &graph.nodes().front());
  read_through(at_start, in_model_order, past, back);

  Expansion e(graph, *concat, concat);
  Wire* grown = e.add("twinrun::Append", {past, e.add("Transpose", {concat->input(1)}, {{"perm", order}})});
  graph.replace_output(output, grown);
  read_through(e, concat->output(), grown, back);
  graph.remove_unused_nodes();
  return order;
}

}  // namespace twinrun
