#include "runtime/graph/type.h"

#include "runtime/core/text.h"

namespace twinrun {

Type Type::of(const Value& value) {
  Type type{value.kind(), value.dtype()};
  type.optional = value.kind() == Value::Kind::none;
  if (value.is_tensor()) type.dims = to_dims(value.tensor().shape());
  type.value = value;
  return type;
}

std::optional<Shape> Type::shape() const {
  return is_tensor() && dtype != DType::undefined && dims ? to_shape(*dims) : std::nullopt;
}

Type common_type(const Type& a, const Type& b) {
  if (a.kind != b.kind || a.kind == Value::Kind::none) return {};
  Type common{a.kind, a.dtype == b.dtype ? a.dtype : DType::undefined};
  common.optional = a.optional || b.optional;
  if (a.dims && a.rank() == b.rank()) {
    common.dims = a.dims;
    for (int axis = 0; axis < a.rank(); ++axis) {
      if ((*a.dims)[axis] != (*b.dims)[axis]) (*common.dims)[axis] = Dim::symbol();
    }
  }
  return common;
}

std::string to_text(const Type& type) {
  std::string text = type.dtype == DType::undefined ? "?" : to_text(type.dtype);
  if (type.dims) text += to_text(*type.dims);
  if (type.kind == Value::Kind::sequence || type.kind == Value::Kind::map) text = message("{} of {}", type.kind, text);
  return type.optional ? "optional " + text : text;
}

}  // namespace twinrun
