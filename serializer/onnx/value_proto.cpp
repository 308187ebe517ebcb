// Tensors, sequences, maps and optionals as the messages that ONNX's test data uses.
#include <onnx/onnx_pb.h>
// The generated header needs the macros of the one above.
#include <onnx/onnx-data.pb.h>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "serializer/onnx/onnx.h"
#include "serializer/onnx/tensor_proto.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

template <class Proto>
Proto parse(std::string_view bytes) {
  Proto proto;
  if (!proto.ParseFromString(bytes)) throw FileError(message("it is truncated, or is no {}", proto.GetTypeName()));
  return proto;
}

Value take_value(onnx::MapProto& proto, DType dtype);

Value take_value(onnx::SequenceProto& proto, DType dtype) {
  std::vector<Value> items;
  for (auto& tensor : *proto.mutable_tensor_values()) items.emplace_back(take_tensor(tensor, {}));
  for (auto& sequence : *proto.mutable_sequence_values()) items.push_back(take_value(sequence, dtype));
  for (auto& map : *proto.mutable_map_values()) items.push_back(take_value(map, dtype));
  return Value::sequence(std::move(items), dtype);
}

Value take_value(onnx::MapProto& proto, DType dtype) {
  const Value items = take_value(*proto.mutable_values(), dtype);
  Tensor values(items.dtype(), {std::ssize(items.items())});
  for (int64_t i = 0; i < values.size(); ++i) {
    const Tensor& item = items.items()[i].tensor();
    if (item.size() != 1) throw FileError("a map's values must be scalars");
    copy_elements(values, i, item, 0);
  }
  if (proto.key_type() == onnx::TensorProto::STRING) {
    const std::vector<std::string> keys(proto.string_keys().begin(), proto.string_keys().end());
    return Value::map(Tensor::of({std::ssize(keys)}, keys), values);
  }
  const std::vector<int64_t> keys(proto.keys().begin(), proto.keys().end());
  return Value::map(Tensor::of({std::ssize(keys)}, keys), values);
}

Value take_value(onnx::OptionalProto& proto, DType dtype) {
  if (proto.has_tensor_value()) return take_tensor(*proto.mutable_tensor_value(), {});
  if (proto.has_sequence_value()) return take_value(*proto.mutable_sequence_value(), dtype);
  if (proto.has_map_value()) return take_value(*proto.mutable_map_value(), dtype);
  return {};
}

void write_value(const Value& value, onnx::MapProto& proto) {
  const Tensor &keys = value.map_keys(), &values = value.map_values();
  proto.set_key_type(static_cast<int>(keys.dtype()));
  proto.mutable_values()->set_elem_type(onnx::SequenceProto::TENSOR);
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (keys.dtype() == DType::string) {
      proto.add_string_keys(keys.values<std::string>()[i]);
    } else {
      proto.add_keys(get_int(keys, i));
    }
    Tensor item(values.dtype(), {});
    copy_elements(item, 0, values, i);
    write_tensor(item, *proto.mutable_values()->add_tensor_values());
  }
}

void write_value(const Value& value, onnx::SequenceProto& proto) {
  proto.set_elem_type(onnx::SequenceProto::TENSOR);
  for (const Value& item : value.items()) {
    if (item.kind() == Value::Kind::map) {
      proto.set_elem_type(onnx::SequenceProto::MAP);
      write_value(item, *proto.add_map_values());
    } else if (item.kind() == Value::Kind::sequence) {
      proto.set_elem_type(onnx::SequenceProto::SEQUENCE);
      write_value(item, *proto.add_sequence_values());
    } else {
      write_tensor(item.tensor(), *proto.add_tensor_values());
    }
  }
}

void write_value(const Value& value, onnx::TensorProto& proto) { write_tensor(value.tensor(), proto); }

void write_value(const Value& value, onnx::OptionalProto& proto) {
  switch (value.kind()) {
    case Value::Kind::none: return proto.set_elem_type(onnx::OptionalProto::UNDEFINED);
    case Value::Kind::tensor:
      proto.set_elem_type(onnx::OptionalProto::TENSOR);
      return write_value(value, *proto.mutable_tensor_value());
    case Value::Kind::sequence:
      proto.set_elem_type(onnx::OptionalProto::SEQUENCE);
      return write_value(value, *proto.mutable_sequence_value());
    case Value::Kind::map:
      proto.set_elem_type(onnx::OptionalProto::MAP);
      return write_value(value, *proto.mutable_map_value());
  }
}

template <class Proto>
std::string serialize(const Value& value, const std::string& name) {
  Proto proto;
  proto.set_name(name);
  write_value(value, proto);
  std::string bytes;
  if (!proto.SerializeToString(&bytes)) throw FileError(message("'{}' is too large for a .pb file", name));
  return bytes;
}

template <class Proto>
Value parse_container(std::string_view bytes, DType dtype) {
  auto proto = parse<Proto>(bytes);
  return take_value(proto, dtype);
}

}  // namespace

Value parse_onnx_value(std::string_view bytes, const Port& port) {
  if (port.optional) return parse_container<onnx::OptionalProto>(bytes, port.dtype);
  if (port.kind == Value::Kind::sequence) return parse_container<onnx::SequenceProto>(bytes, port.dtype);
  if (port.kind == Value::Kind::map) return parse_container<onnx::MapProto>(bytes, port.dtype);
  auto proto = parse<onnx::TensorProto>(bytes);
  return take_tensor(proto, {});
}

std::string serialize_onnx_value(const Value& value, const Port& port) {
  if (port.optional || value.kind() == Value::Kind::none) return serialize<onnx::OptionalProto>(value, port.name);
  if (value.kind() == Value::Kind::sequence) return serialize<onnx::SequenceProto>(value, port.name);
  if (value.kind() == Value::Kind::map) return serialize<onnx::MapProto>(value, port.name);
  return serialize<onnx::TensorProto>(value, port.name);
}

}  // namespace twinrun
