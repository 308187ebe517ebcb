#include "ops/math/broadcast.h"

#include <numeric>

#include "runtime/graph/expansion.h"

namespace twinrun {

void broadcast_shape(ShapeContext& c) {
  Dims dims = c.dims(0);
  for (int i = 1; i < c.input_count(); ++i) dims = c.broadcast(dims, c.dims(i));
  c.set_dims(0, std::move(dims));
}

Tensor broadcast_input(const ReferenceContext& c, int input) { return broadcast_to(c.input(input), c.output_shape()); }

void add_legacy_broadcast(OpRegistry& ops, std::string_view name, TypeSet types) {
  const auto expand = [name](Expansion& e) -> std::vector<Wire*> {
    Wire *a = e.input(0), *b = e.input(1);
    if (e.flag_attr("broadcast") && e.has_attr("axis")) {
      if (!a->type.dims || !b->type.dims) e.fail("broadcasting from an axis needs inputs of known rank");
      const int missing = a->type.rank() - e.axis(e.int_attr("axis"), a->type.rank()) - b->type.rank();
      if (missing < 0) e.fail("'{}' does not fit into '{}' from axis {}", b->name, a->name, e.int_attr("axis"));
      std::vector<int64_t> axes(missing);
      std::iota(axes.begin(), axes.end(), b->type.rank());
      if (missing > 0) b = e.add("Unsqueeze", {b, e.ints(axes)});
    }
    return {e.add(name, {a, b})};
  };
  ops.add(
      {.name = name, .inputs = {2}, .attributes = "axis broadcast consumed_inputs", .types = types, .expand = expand});
}

}  // namespace twinrun
