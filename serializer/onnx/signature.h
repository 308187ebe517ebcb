// What the standard says of an operator's inputs and attributes, for code that makes nodes from loose descriptions.
#pragma once

#include <string>

#include "runtime/graph/node.h"

namespace twinrun {

/// `value` as a file would hold it: of the kind that the standard gives the attribute, with floats rounded to float32.
Attribute as_stored(const OpDef& def, const std::string& name, Attribute value);

/// Whether two inputs must have one element type. For an operator outside the standard, they all must.
bool share_type(const OpDef& def, size_t input, size_t other);

/// `preferred` if the input may have that element type, and otherwise the most usual one that it may have.
DType type_for_input(const OpDef& def, size_t input, DType preferred);

}  // namespace twinrun
