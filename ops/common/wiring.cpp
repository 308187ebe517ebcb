#include "ops/common/wiring.h"

namespace twinrun {
namespace {
Wire* int_scalar(Expansion& e, int64_t value) { return e.constant(Tensor::of<int64_t>({}, {value})); }
}  // namespace

DType known_dtype(const Expansion& e, const Wire* x) {
  if (x->type.dtype == DType::undefined) e.fail("the element type of '{}' must be known ahead of a run", x->name);
  return x->type.dtype;
}

int known_rank(const Expansion& e, const Wire* x) {
  if (!x->type.dims) e.fail("the rank of '{}' must be known ahead of a run", x->name);
  return x->type.rank();
}

std::optional<int64_t> known_size(const Expansion& e, const Wire* x, int64_t axis) {
  if (!x->type.dims) return std::nullopt;
  const Dim& dim = (*x->type.dims)[e.axis(axis, x->type.rank())];
  return dim.is_number() ? std::optional(dim.number()) : std::nullopt;
}

void expect_rank(const Expansion& e, const Wire* x, int rank) {
  if (x->type.dims && x->type.rank() != rank)
    e.fail("'{}' has shape {}; expected rank {}", x->name, *x->type.dims, rank);
}

Attributes attributes_named(const NodeView& node, std::string_view names) {
  Attributes attributes;
  for (const std::string& name : split(names, ' ')) {
    if (const Attribute* value = node.node().attribute(name)) attributes.emplace_back(name, *value);
  }
  return attributes;
}

Wire* size_of(Expansion& e, Wire* x, int64_t axis) {
  return e.add("Shape", {x}, {{"start", axis}, {"end", axis == -1 ? kToTheEnd : axis + 1}});
}

Wire* positions_below(Expansion& e, Wire* count) {
  return e.add("Range", {int_scalar(e, 0), e.add("Reshape", {count, e.ints({})}), int_scalar(e, 1)});
}

Wire* reshape(Expansion& e, Wire* x, std::vector<Wire*> sizes) {
  return e.add("Reshape", {x, concat(e, std::move(sizes), 0)}, {{"allowzero", int64_t{1}}});
}

Wire* cast(Expansion& e, Wire* x, DType dtype) {
  return x->type.dtype == dtype ? x : e.add("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Wire* transpose(Expansion& e, Wire* x, std::vector<int64_t> permutation) {
  return e.add("Transpose", {x}, {{"perm", std::move(permutation)}});
}

Wire* unsqueeze(Expansion& e, Wire* x, const std::vector<int64_t>& axes) {
  return e.add("Unsqueeze", {x, e.ints(axes)});
}

Wire* concat(Expansion& e, std::vector<Wire*> parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : e.add("Concat", std::move(parts), {{"axis", axis}});
}

Wire* slice(Expansion& e, Wire* x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return e.add("Slice", {x, e.ints({start}), e.ints({end}), e.ints({axis}), e.ints({step})});
}

Wire* pick(Expansion& e, Wire* x, int64_t axis, int64_t index) {
  return e.add("Gather", {x, int_scalar(e, index)}, {{"axis", axis}});
}

Wire* plus(Expansion& e, Wire* a, Wire* b) {
  if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
  return e.add("Add", {a, b});
}

Wire* times(Expansion& e, Wire* x, double factor) {
  return factor == 1 ? x : e.add("Mul", {x, e.scalar_like(x, factor)});
}

}  // namespace twinrun
