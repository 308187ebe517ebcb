// Sequences and maps. As in ONNX Runtime, a sequence shares the tensors that it is made of, and all else is copied.
#include <algorithm>
#include <numeric>

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "libonnxruntime/api/values.h"
#include "runtime/core/elements.h"
#include "runtime/core/storage.h"
#include "twinrun/error.h"

namespace twinrun::c_api {
namespace {

/// ONNX Runtime keeps a map sorted, and the first of equal keys.
template <class Key>
std::vector<int64_t> order_of(std::span<const Key> keys) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key_at = [&](int64_t index) -> const Key& { return keys[index]; };
  std::ranges::stable_sort(order, {}, key_at);
  order.erase(std::ranges::unique(order, {}, key_at).begin(), order.end());
  return order;
}

Tensor in_key_order(const Tensor& keys, const Tensor& column, OrtAllocator* allocator) {
  const std::vector<int64_t> order =
      keys.dtype() == DType::string ? order_of(keys.values<std::string>()) : order_of(keys.values<int64_t>());
  Tensor sorted = allocate_tensor(allocator, column.dtype(), {std::ssize(order)});
  for (int64_t i = 0; i < sorted.size(); ++i) copy_elements(sorted, i, column, order[i], 1);
  return sorted;
}

size_t count_of_parts(const Value& whole) {
  if (whole.kind() == Value::Kind::map) return 2;
  if (whole.kind() != Value::Kind::sequence) throw Failure(ORT_FAIL, "the value is neither a sequence nor a map");
  return whole.items().size();
}

Value part_of(const Value& whole, int index, OrtAllocator* allocator) {
  if (const size_t count = count_of_parts(whole); static_cast<size_t>(index) >= count)
    throw Failure(ORT_FAIL, message("there is no part {} among {}", index, count));
  if (whole.kind() == Value::Kind::map)
    return in_key_order(whole.map_keys(), index == 0 ? whole.map_keys() : whole.map_values(), allocator);
  const Value& item = whole.items()[index];
  if (!item.is_tensor()) return item;
  Tensor copy = allocate_tensor(allocator, item.dtype(), item.tensor().shape());
  copy_contents(copy, item.tensor());
  return copy;
}

Value make_sequence(std::span<const OrtValue* const> parts) {
  std::vector<Value> items;
  for (const OrtValue* part : parts) {
    const Value &item = part->value, &first = parts.front()->value;
    if (item.kind() != first.kind() || item.dtype() != first.dtype() || item.kind() == Value::Kind::sequence)
      throw Failure(ORT_FAIL, "a sequence holds tensors of one type, or maps of one type");
    items.push_back(item);
  }
  return Value::sequence(std::move(items));
}

Value make_map(std::span<const OrtValue* const> parts) {
  if (parts.size() != 2) throw Failure(ORT_FAIL, "a map is made of two tensors: its keys and its values");
  const Tensor &keys = parts[0]->value.tensor(), &values = parts[1]->value.tensor();
  if (keys.rank() > 1 || values.rank() > 1 || keys.size() != values.size())
    throw Failure(ORT_FAIL, "the keys and the values of a map are two vectors of one length");
  if (keys.dtype() != DType::string && keys.dtype() != DType::i64)
    throw Failure(ORT_FAIL, "the keys of a map are strings or int64");
  return Value::map(keys.clone().reshaped({keys.size()}), values.clone().reshaped({keys.size()}));
}

}  // namespace

void serve_containers(Table& api) {
  serve(api.GetValueCount, [](const OrtValue* whole, size_t* out) { *out = count_of_parts(whole->value); });
  serve(api.GetValue, [](const OrtValue* whole, int index, OrtAllocator* allocator, OrtValue** out) {
    *out = new OrtValue{part_of(whole->value, index, allocator)};
  });
  serve(api.CreateValue, [](const OrtValue* const* parts, size_t count, ONNXType kind, OrtValue** out) {
    if (count == 0 || (kind != ONNX_TYPE_SEQUENCE && kind != ONNX_TYPE_MAP))
      throw Failure(ORT_FAIL, "only a sequence or a map can be made of parts, and it needs at least one");
    *out = new OrtValue{kind == ONNX_TYPE_MAP ? make_map({parts, count}) : make_sequence({parts, count})};
  });
}

}  // namespace twinrun::c_api
