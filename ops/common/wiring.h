// Steps that recur in the `expand` of operators. Unless they say otherwise, they work for sizes that only a run can
// tell.
#pragma once

#include <limits>

#include "runtime/graph/expansion.h"

namespace twinrun {

inline constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();

/// These fail where the graph does not tell.
DType known_dtype(const Expansion& e, const Wire* x);
int known_rank(const Expansion& e, const Wire* x);
/// Nothing unless the size is a number. `axis` may count from the back.
std::optional<int64_t> known_size(const Expansion& e, const Wire* x, int64_t axis);
/// Fails if `x` is known to have another rank.
void expect_rank(const Expansion& e, const Wire* x, int rank);

/// Those of the named attributes that the node has; `names` has spaces between them.
Attributes attributes_named(const NodeView& node, std::string_view names);

/// The size of one axis, as a vector of one element.
Wire* size_of(Expansion& e, Wire* x, int64_t axis);
/// The int64 vector 0, 1, ..., `count` - 1, for a `count` of one element.
Wire* positions_below(Expansion& e, Wire* count);
/// The concatenation of `sizes` is the new shape, in which 0 is just a size.
Wire* reshape(Expansion& e, Wire* x, std::vector<Wire*> sizes);

Wire* cast(Expansion& e, Wire* x, DType dtype);
Wire* transpose(Expansion& e, Wire* x, std::vector<int64_t> permutation);
Wire* unsqueeze(Expansion& e, Wire* x, const std::vector<int64_t>& axes);
Wire* concat(Expansion& e, std::vector<Wire*> parts, int64_t axis);
Wire* slice(Expansion& e, Wire* x, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
/// The slice at one index, without that axis.
Wire* pick(Expansion& e, Wire* x, int64_t axis, int64_t index);
/// The sum of two terms, of which either or both may be null.
Wire* plus(Expansion& e, Wire* a, Wire* b);
Wire* times(Expansion& e, Wire* x, double factor);

}  // namespace twinrun
