#pragma once

#include "runtime/graph/op_registry.h"

namespace twinrun {

/// Any other domain is that of a plug-in.
inline bool is_built_in_domain(std::string_view domain) {
  return domain.empty() || domain.starts_with("ai.onnx") || domain == kMicrosoftDomain || domain == kTwinrunDomain;
}

}  // namespace twinrun
