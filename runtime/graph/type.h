#pragma once

#include <optional>
#include <string>

#include "runtime/graph/dim.h"
#include "twinrun/value.h"

namespace twinrun {

/// What is known of a value ahead of a run. Any part may be missing.
struct Type {
  Value::Kind kind = Value::Kind::none;  ///< `none` while it is unknown.
  DType dtype = DType::undefined;        ///< As `Value::dtype`.
  std::optional<Dims> dims;              ///< Of a tensor.
  bool optional = false;
  /// The elements of a short integer tensor that was computed from sizes, such as the output of Shape.
  std::optional<Dims> sizes;
  /// The value itself; of kind `none` unless it is known.
  Value value;

  static Type tensor(DType dtype, std::optional<Dims> dims = {}) {
    return {Value::Kind::tensor, dtype, std::move(dims)};
  }
  static Type sequence(DType dtype) { return {Value::Kind::sequence, dtype}; }
  /// Everything about `value`, the value included.
  static Type of(const Value& value);

  bool is_tensor() const { return kind == Value::Kind::tensor && !optional; }
  /// -1 while it is unknown.
  int rank() const { return dims ? static_cast<int>(dims->size()) : -1; }
  /// The value, if it is a known tensor.
  const Tensor* constant() const { return value.is_tensor() ? &value.tensor() : nullptr; }
  /// The shape, if this is a tensor whose type and sizes are all known.
  std::optional<Shape> shape() const;
  /// The same, less what is known of the elements.
  Type without_value() const { return {kind, dtype, dims, optional}; }
};

/// What holds of a value that may have either type.
Type common_type(const Type& a, const Type& b);

/// Such as "float32[batch, 3]".
std::string to_text(const Type& type);

}  // namespace twinrun
