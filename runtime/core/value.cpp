#include "twinrun/value.h"

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

struct Value::Container {
  DType dtype;
  std::vector<Value> items;  // A map holds its keys, then its values.
};

Value Value::sequence(std::vector<Value> items, DType dtype) {
  if (!items.empty()) dtype = items.front().dtype();
  for (const Value& item : items) {
    if (item.kind() != items.front().kind() || item.dtype() != dtype) {
      throw UsageError(message("a sequence cannot mix a {} {} with a {} {}", dtype, items.front().kind(), item.dtype(),
                               item.kind()));
    }
  }
  Value value;
  value.kind_ = Kind::sequence;
  value.container_ = std::make_shared<const Container>(dtype, std::move(items));
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  if (keys.rank() != 1 || keys.shape() != values.shape()) {
    throw UsageError(message("a map needs two vectors of one length, not {} and {}", keys.shape(), values.shape()));
  }
  const DType dtype = values.dtype();
  Value value;
  value.kind_ = Kind::map;
  value.container_ = std::make_shared<const Container>(dtype, std::vector<Value>{std::move(keys), std::move(values)});
  return value;
}

DType Value::dtype() const { return container_ ? container_->dtype : tensor_.dtype(); }

const std::vector<Value>& Value::items() const {
  if (kind_ != Kind::sequence) throw_not(Kind::sequence);
  return container_->items;
}

const Tensor& Value::map_keys() const {
  if (kind_ != Kind::map) throw_not(Kind::map);
  return container_->items[0].tensor();
}

const Tensor& Value::map_values() const {
  if (kind_ != Kind::map) throw_not(Kind::map);
  return container_->items[1].tensor();
}

void Value::throw_not(Kind wanted) const {
  throw UsageError(message("expected a {}, but the value's kind is {}", wanted, kind_));
}

}  // namespace twinrun
