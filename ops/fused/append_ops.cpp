// Append(head, tail) is Concat along axis 0, in place where the head has room behind it.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "runtime/core/appending.h"

namespace twinrun {
namespace {

void append_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  Dims dims = c.dims(0);
  dims[0] = c.dim(1, 0);
  c.require_dims(1, dims);
  for (int axis = 1; axis < c.rank(0); ++axis) dims[axis] = dims[axis].is_number() ? dims[axis] : c.dim(1, axis);
  dims[0] = dims[0] + c.dim(0, 0);
  c.set_dims(0, dims);
}

}  // namespace

void add_append_ops(OpRegistry& ops) {
  ops.add({.name = "Append",
           .domain = kTwinrunDomain,
           .inputs = {2},
           .types = kNumbers | kBool,
           .shape = append_shape,
           .reference = [](ReferenceContext& c) { c.set_output(0, appended(c.input(0), c.input(1))); },
           .error = moves_all});
}

}  // namespace twinrun
