// ONNX Runtime's own operators. Most are replaced at load by standard ones, and so run on the same kernels.
#pragma once

#include "ops/common/op.h"
#include "ops/common/wiring.h"

namespace twinrun {

inline void add_microsoft_op(OpRegistry& ops, OpDef def) {
  def.domain = kMicrosoftDomain;
  ops.add(std::move(def));
}

/// For an attribute that is implemented only at its default.
inline void require_default(const NodeView& node, std::string_view attribute, int64_t value = 0) {
  if (node.int_attr(attribute, value) != value)
    node.fail("{} = {} is not supported", attribute, node.int_attr(attribute));
}

inline void require_absent(const Expansion& e, int input, std::string_view name) {
  if (e.has_input(input)) e.fail("the input {} is not supported", name);
}

}  // namespace twinrun
