// What libonnx knows of the standard: its versions, and the bodies of functions.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

/// Versions by domain, with "" for ai.onnx.
using Opsets = std::map<std::string, int, std::less<>>;
using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using AttributeMap = std::map<std::string, const onnx::AttributeProto*>;

inline std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

/// Refuses a version that is newer than libonnx, whose operators may have changed their meaning.
Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);

/// The last version of each domain that libonnx knows.
Opsets newest_opsets();

/// Replaces references to the caller's attributes, and drops those that the caller does not give.
void bind_attributes(NodeProtos& nodes, const AttributeMap& given);

/// The standard's body for `node`, with its attributes filled in. `inputs` has a null for each that is left out.
onnx::FunctionProto standard_body(const onnx::NodeProto& node, int opset, const std::vector<Wire*>& inputs);

}  // namespace twinrun
