#pragma once

#include "runtime/graph/node.h"

namespace twinrun {

/// Whether a BatchNormalization takes its statistics from the batch. Each range of opsets says so in its own way.
inline bool is_training(const NodeView& batch_norm) {
  if (batch_norm.opset() >= 14) return batch_norm.flag_attr("training_mode");
  return batch_norm.node().outputs.size() > 1 && !batch_norm.flag_attr("is_test");
}

}  // namespace twinrun
