#include "serializer/onnx/schemas.h"

#include <onnx/defs/function.h>
#include <onnx/defs/schema.h>

#include "serializer/onnx/type_proto.h"
#include "twinrun/error.h"

namespace twinrun {

Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  const auto& known = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  Opsets opsets;
  for (const auto& import : imports) {
    const std::string domain(plain_domain(import.domain()));
    const auto range = known.find(domain);
    if (range != known.end() && (import.version() < 1 || import.version() > range->second.second)) {
      throw ModelError(message("it uses opset {} of {}, but Twinrun knows opsets 1 to {}; export it with one of those",
                               import.version(), domain.empty() ? "ai.onnx" : domain, range->second.second));
    }
    opsets[domain] = static_cast<int>(import.version());
  }
  return opsets;
}

Opsets newest_opsets() {
  Opsets opsets;
  for (const auto& [domain, range] : onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map())
    opsets[domain] = range.second;
  return opsets;
}

void bind_attributes(NodeProtos& nodes, const AttributeMap& given) {
  for (onnx::NodeProto& node : nodes) {
    google::protobuf::RepeatedPtrField<onnx::AttributeProto> bound;
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) bind_attributes(*attribute.mutable_g()->mutable_node(), given);
        *bound.Add() = attribute;
      } else if (const auto found = given.find(attribute.ref_attr_name()); found != given.end()) {
        (*bound.Add() = *found->second).set_name(attribute.name());
      }
    }
    node.mutable_attribute()->Swap(&bound);
  }
}

onnx::FunctionProto standard_body(const onnx::NodeProto& node, int opset, const std::vector<Wire*>& inputs) {
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.op_type(), opset, std::string(plain_domain(node.domain())));
  if (schema == nullptr) throw ModelError(message("the standard does not define it at opset {}", opset));
  onnx::NodeProto call = node;
  AttributeMap attributes;
  for (const auto& attribute : node.attribute()) attributes[attribute.name()] = &attribute;
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attributes.contains(name)) continue;
    if (attribute.required) throw ModelError(message("the attribute '{}' is missing", name));
    if (!attribute.default_value.has_name()) continue;
    attributes[name] = &attribute.default_value;
    *call.add_attribute() = attribute.default_value;
  }

  onnx::FunctionProto body;
  if (schema->HasContextDependentFunction()) {
    std::vector<onnx::TypeProto> types;
    types.reserve(inputs.size());
    for (const Wire* input : inputs) types.push_back(input != nullptr ? write_type(input->type) : onnx::TypeProto());
    if (!schema->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), body)) {
      throw ModelError("the standard gives no definition for these attributes and input types");
    }
  } else if (const onnx::FunctionProto* fixed = schema->GetFunction()) {
    body = *fixed;
  } else {
    throw ModelError(message("the standard gives no function body for it at opset {}", opset));
  }
  bind_attributes(*body.mutable_node(), attributes);
  return body;
}

}  // namespace twinrun
