#include "serializer/onnx/signature.h"

#include <onnx/defs/schema.h>

#include <algorithm>

#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

using Kind = onnx::AttributeProto;

const onnx::OpSchema* schema_of(const OpDef& def) {
  return onnx::OpSchemaRegistry::Schema(std::string(def.name), std::string(def.domain));
}

/// The last one stands for every input of a variadic list.
const onnx::OpSchema::FormalParameter* formal_input(const OpDef& def, size_t input) {
  const onnx::OpSchema* schema = schema_of(def);
  if (schema == nullptr || schema->inputs().empty()) return nullptr;
  return &schema->inputs()[std::min(input, schema->inputs().size() - 1)];
}

Kind::AttributeType kind_of(const OpDef& def, const std::string& name) {
  const onnx::OpSchema* schema = schema_of(def);
  return schema != nullptr && schema->attributes().contains(name) ? schema->attributes().at(name).type
                                                                  : Kind::UNDEFINED;
}

template <class T>
void make_list(Attribute& value) {
  if (const T* item = std::get_if<T>(&value)) value = std::vector<T>{*item};
}

}  // namespace

Attribute as_stored(const OpDef& def, const std::string& name, Attribute value) {
  const Kind::AttributeType kind = kind_of(def, name);
  if (kind == Kind::INTS || kind == Kind::FLOATS || kind == Kind::STRINGS) {
    make_list<int64_t>(value);
    make_list<double>(value);
    make_list<std::string>(value);
  }
  if (const auto* whole = std::get_if<int64_t>(&value); whole != nullptr && kind == Kind::FLOAT)
    value = static_cast<double>(*whole);
  if (const auto* wholes = std::get_if<std::vector<int64_t>>(&value); wholes != nullptr && kind == Kind::FLOATS)
    value = std::vector<double>(wholes->begin(), wholes->end());

  if (auto* number = std::get_if<double>(&value)) *number = static_cast<float>(*number);
  if (auto* numbers = std::get_if<std::vector<double>>(&value)) {
    for (double& number : *numbers) number = static_cast<float>(number);
  }
  return value;
}

bool share_type(const OpDef& def, size_t input, size_t other) {
  const auto* formal = formal_input(def, input);
  return formal == nullptr || formal->GetTypeStr() == formal_input(def, other)->GetTypeStr();
}

DType type_for_input(const OpDef& def, size_t input, DType preferred) {
  const auto* formal = formal_input(def, input);
  if (formal == nullptr) return preferred;
  for (DType dtype : {preferred, DType::f32, DType::i64, DType::i32, DType::boolean, DType::u8, DType::string}) {
    const std::string type =
        message("tensor({})", lowercase(onnx::TensorProto::DataType_Name(static_cast<int>(dtype))));
    if (std::ranges::any_of(formal->GetTypes(), [&](onnx::DataType allowed) { return *allowed == type; })) return dtype;
  }
  return preferred;
}

}  // namespace twinrun
