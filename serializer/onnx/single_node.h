// Writes a model of one node just as it is described. No operator's definition has a say in it.
#pragma once

#include <string>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

struct SingleNode {
  std::string domain, op;
  /// Of the standard's domain.
  int opset = 0;
  /// One with a value is an initializer, and one of kind `none` is left out.
  std::vector<Type> inputs;
  /// One that is undefined is left out.
  std::vector<DType> outputs;
  Attributes attributes;
};

std::string serialize_single_node(const SingleNode& node);

}  // namespace twinrun
