#pragma once

#include <memory>
#include <vector>

#include "twinrun/tensor.h"

#pragma GCC visibility push(default)
namespace twinrun {

/// What a model takes or returns: nearly always a tensor, at times a sequence or a map.
/// An ONNX optional is its content, or `none` when it is empty. Asking for the wrong kind throws UsageError.
class Value {
 public:
  enum class Kind : uint8_t { none, tensor, sequence, map };

  Value() = default;
  Value(Tensor tensor) : kind_(Kind::tensor), tensor_(std::move(tensor)) {}

  /// `dtype` is the items' element type; it is needed only when there are no items to tell it.
  static Value sequence(std::vector<Value> items, DType dtype = DType::undefined);
  /// Two vectors of equal length.
  static Value map(Tensor keys, Tensor values);

  Kind kind() const { return kind_; }
  bool is_tensor() const { return kind_ == Kind::tensor; }
  /// The element type of the tensor, of the sequence's items, or of the map's values.
  DType dtype() const;

  const Tensor& tensor() const {
    if (!is_tensor()) throw_not(Kind::tensor);
    return tensor_;
  }
  Tensor& tensor() {
    if (!is_tensor()) throw_not(Kind::tensor);
    return tensor_;
  }
  const std::vector<Value>& items() const;
  const Tensor& map_keys() const;
  const Tensor& map_values() const;

 private:
  struct Container;
  [[noreturn]] void throw_not(Kind wanted) const;

  Kind kind_ = Kind::none;
  Tensor tensor_;
  std::shared_ptr<const Container> container_;
};

}  // namespace twinrun
#pragma GCC visibility pop
