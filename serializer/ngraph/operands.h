// Steps that the translations share.
#pragma once

#include "runtime/graph/expansion.h"

namespace twinrun::ngraph {

using Ints = std::vector<int64_t>;

inline Shape shape_of(const Wire* wire) { return wire->type.shape().value(); }

/// A list that the node must have.
const Ints& list(const NodeView& node, std::string_view name);
/// The same, with one entry for each of `count` axes.
const Ints& list(const NodeView& node, std::string_view name, size_t count);
/// Refuses a list that the node has, unless all its entries are `only`.
void require_all(const NodeView& node, std::string_view name, int64_t only);
/// Returns `wire`, after a check of its shape. `what` names it in the error.
Wire* with_shape(const NodeView& node, std::string_view what, Wire* wire, const Shape& expected);

/// The part of `wire` from `lower` up to `upper`, which must lie within it. Empty `steps` are all 1.
Wire* slice(Expansion& e, Wire* wire, const Ints& lower, const Ints& upper, const Ints& steps = {});
Ints joined(Ints first, const Ints& second);

}  // namespace twinrun::ngraph
