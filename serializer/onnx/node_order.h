#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <vector>

namespace twinrun {

/// The positions of `nodes` in an order in which they can run: the file's own where that serves.
/// Throws ModelError for a cycle, and for a value that two nodes write.
std::vector<int> running_order(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes);

/// The names that a node's subgraphs read from outside themselves, sorted.
std::vector<std::string> captured_names(const onnx::NodeProto& node);

/// A node's name, or that of its first output if it has none.
const std::string& display_name(const onnx::NodeProto& node);

}  // namespace twinrun
