// Checked(value, condition) lets an expansion refuse what only a run can tell.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/common/wiring.h"
#include "ops/microsoft/checks.h"

namespace twinrun {

bool are_equally_long(const Wire* a, const Wire* b, int axis) {
  return a->type.rank() > axis && b->type.rank() > axis && (*a->type.dims)[axis] == (*b->type.dims)[axis];
}

Wire* with_length(Expansion& e, Wire* x, int rank, Wire* length) {
  expect_rank(e, x, rank);
  const Tensor* known = length->type.constant();
  if (const std::optional<int64_t> size = known_size(e, x, -1); size && known != nullptr) {
    const int64_t expected = get_int(*known, 0);
    if (*size != expected) e.fail("'{}' has shape {}; expected a last axis of {}", x->name, *x->type.dims, expected);
    return x;
  }
  // Unlike Checked, a Reshape costs nothing on any backend.
  return reshape(e, x, {e.add("Shape", {x}, {{"end", int64_t{-1}}}), length});
}

Wire* checked(Expansion& e, Wire* value, Wire* condition, std::string reason) {
  const Tensor* known = condition->type.constant();
  if (known != nullptr && std::ranges::count(to_ints(*known), 0) == 0) return value;
  return e.add("twinrun::Checked", {value, condition}, {{"reason", std::move(reason)}});
}

void add_checked_ops(OpRegistry& ops) {
  const auto reference = [](ReferenceContext& c) {
    if (std::ranges::count(c.ints(1), 0) > 0) c.fail_with(c.string_attr("reason"));
    c.set_output(0, c.input(0));
  };
  ops.add({.name = "Checked",
           .domain = kTwinrunDomain,
           .inputs = {2},
           .attributes = "reason",
           .shape = same_shape,
           .reference = reference,
           .error = moves_first});
}

}  // namespace twinrun
