#include "serializer/onnx/type_proto.h"

#include "runtime/core/dtype.h"
#include "serializer/onnx/onnx.h"

namespace twinrun {
namespace {

/// Exporters write these for "any size", so two axes that share one need not be equal.
bool is_placeholder(const std::string& name) { return name.empty() || name == "?" || name == "None" || name == "-1"; }

}  // namespace

Type read_type(const onnx::TypeProto& proto, const std::function<Dim(const std::string&)>& symbol) {
  if (proto.has_optional_type()) {
    Type type = read_type(proto.optional_type().elem_type(), symbol);
    type.optional = type.kind != Value::Kind::none;
    return type;
  }
  if (proto.has_sequence_type()) return Type::sequence(read_type(proto.sequence_type().elem_type()).dtype);
  if (proto.has_map_type()) return {Value::Kind::map, read_type(proto.map_type().value_type()).dtype};
  if (!proto.has_tensor_type()) return {};
  Type type = Type::tensor(dtype_from_number(proto.tensor_type().elem_type()));
  if (!proto.tensor_type().has_shape()) return type;
  type.dims.emplace();
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      type.dims->emplace_back(dim.dim_value());
    } else {
      type.dims->push_back(is_placeholder(dim.dim_param()) ? Dim::symbol() : symbol(dim.dim_param()));
    }
  }
  return type;
}

onnx::TypeProto write_type(const Type& type) {
  onnx::TypeProto proto;
  if (type.dtype == DType::undefined || type.kind == Value::Kind::map) return proto;
  onnx::TypeProto* inner = &proto;
  if (type.optional) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (type.kind == Value::Kind::sequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  auto& tensor = *inner->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(type.dtype));
  if (!type.dims) return proto;
  auto& shape = *tensor.mutable_shape();
  for (const Dim& dim : *type.dims) {
    auto& written = *shape.add_dim();
    if (dim.is_number()) written.set_dim_value(dim.number());
    if (!dim.name().empty()) written.set_dim_param(dim.name());
  }
  return proto;
}

Port to_port(std::string name, const Type& type) {
  Port port{std::move(name), type.kind == Value::Kind::none ? Value::Kind::tensor : type.kind, type.optional,
            type.dtype};
  if (!type.dims) return port;
  port.shape.emplace();
  for (const Dim& dim : *type.dims) port.shape->push_back({dim.is_number() ? dim.number() : -1, dim.name()});
  return port;
}

}  // namespace twinrun
