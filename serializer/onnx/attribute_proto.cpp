#include "serializer/onnx/attribute_proto.h"

#include "serializer/onnx/tensor_proto.h"
#include "serializer/onnx/type_proto.h"

namespace twinrun {
namespace {

onnx::AttributeProto::AttributeType write_value(const Attribute& value, onnx::AttributeProto& proto) {
  using Kind = onnx::AttributeProto;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    proto.set_i(*integer);
    return Kind::INT;
  }
  if (const auto* number = std::get_if<double>(&value)) {
    proto.set_f(static_cast<float>(*number));
    return Kind::FLOAT;
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    proto.set_s(*text);
    return Kind::STRING;
  }
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    proto.mutable_ints()->Assign(integers->begin(), integers->end());
    return Kind::INTS;
  }
  if (const auto* numbers = std::get_if<std::vector<double>>(&value)) {
    for (double number : *numbers) proto.add_floats(static_cast<float>(number));
    return Kind::FLOATS;
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    proto.mutable_strings()->Assign(texts->begin(), texts->end());
    return Kind::STRINGS;
  }
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    write_tensor(*tensor, *proto.mutable_t());
    return Kind::TENSOR;
  }
  *proto.mutable_tp() = write_type(std::get<Type>(value));
  return Kind::TYPE_PROTO;
}

}  // namespace

void write_attribute(const std::string& name, const Attribute& value, onnx::AttributeProto& proto) {
  proto.set_name(name);
  proto.set_type(write_value(value, proto));
}

}  // namespace twinrun
