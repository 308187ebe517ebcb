#include "ops/common/lookup.h"

#include <bit>
#include <unordered_map>

#include "ops/common/op.h"

namespace twinrun {
namespace {

std::pair<DType, int64_t> type_and_size(const NodeView& node, std::string_view name) {
  const Attribute* attribute = node.node().attribute(name);
  if (const auto* tensor = std::get_if<Tensor>(attribute)) return {tensor->dtype(), tensor->size()};
  if (const auto* floats = std::get_if<std::vector<double>>(attribute)) return {DType::f32, std::ssize(*floats)};
  if (const auto* ints = std::get_if<std::vector<int64_t>>(attribute)) return {DType::i64, std::ssize(*ints)};
  return {DType::string, std::ssize(node.strings_attr(name))};
}

/// Integers that are equal exactly where the elements are.
std::vector<int64_t> identities(const Tensor& numbers) {
  if (!is_float(numbers.dtype())) return to_ints(numbers);
  std::vector<int64_t> result;
  result.reserve(numbers.size());
  for (double value : to_doubles(numbers)) {
    result.push_back(value == 0 ? 0 : std::bit_cast<int64_t>(std::isnan(value) ? kNaN : value));
  }
  return result;
}

template <class Key, class Range>
std::vector<int64_t> find_all(const Range& keys, const Range& sought) {
  std::unordered_map<Key, int64_t> table(keys.size());
  for (int64_t i = 0; i < std::ssize(keys); ++i) table[keys[i]] = i;
  std::vector<int64_t> positions;
  positions.reserve(sought.size());
  for (const auto& item : sought) {
    const auto found = table.find(item);
    positions.push_back(found == table.end() ? -1 : found->second);
  }
  return positions;
}

}  // namespace

ListAttribute::ListAttribute(const NodeView& node, std::initializer_list<std::string_view> names) : node_(node) {
  for (std::string_view name : names) {
    const auto [dtype, size] = type_and_size(node, name);
    if (size == 0) continue;
    if (size_ > 0) node.fail("it has both '{}' and '{}'; expected one of them", name_, name);
    name_ = name;
    dtype_ = dtype;
    size_ = size;
  }
  if (size_ == 0) node.fail("it needs values in one of the attributes {}", join(names));
}

Tensor ListAttribute::tensor() const {
  if (const auto* tensor = std::get_if<Tensor>(node_.node().attribute(name_))) return tensor->reshaped({size_});
  if (dtype_ == DType::f32) return tensor_from(dtype_, {size_}, node_.floats_attr(name_));
  if (dtype_ == DType::i64) return Tensor::of({size_}, node_.ints_attr(name_));
  return Tensor::of({size_}, node_.strings_attr(name_));
}

void ListAttribute::require_comparable(DType sought) const {
  if ((sought == DType::string) != (dtype_ == DType::string) || is_float(sought) != is_float(dtype_)) {
    node_.fail("it looks up {} in '{}', which holds {}", sought, name_, dtype_);
  }
}

std::vector<int64_t> positions_in(const Tensor& keys, const Tensor& sought) {
  if (keys.dtype() != DType::string) return find_all<int64_t>(identities(keys), identities(sought));
  return find_all<std::string_view>(keys.values<std::string>(), sought.values<std::string>());
}

}  // namespace twinrun
