#include "runtime/execution/growing_lengths.h"

#include <algorithm>
#include <array>

#include "runtime/graph/kv_cache.h"

namespace twinrun {

GrowingLengths::GrowingLengths(const Graph& graph) {
  for (const KvCache& cache : kv_caches(graph)) {
    caches_.push_back({cache.input, cache.axis});
    has_room_ = has_room_ || cache_append_of(graph.outputs()[cache.output].wire).value().node->is("AppendToCache");
  }
  for (size_t input = 0; input < graph.inputs().size() && !caches_.empty(); ++input) {
    const Type& type = graph.inputs()[input]->type;
    if (type.rank() > 0 && !type.dims->back().is_number() && std::ranges::count(caches_, input, &Axis::input) == 0)
      others_.push_back({input, type.rank() - 1});
  }
}

template <class Visit>
void GrowingLengths::for_each_open_axis(std::span<const Value> inputs, const Visit& visit) const {
  const auto size_of = [&](size_t input, int axis) {
    return inputs[input].is_tensor() && axis < inputs[input].tensor().rank() ? inputs[input].tensor().shape()[axis] : 0;
  };
  // A first prompt is long enough to be worth a schedule of its own.
  const int64_t past = caches_.empty() ? 0 : size_of(caches_.front().input, caches_.front().axis);
  if (past == 0) return;
  for (const auto [input, axis] : caches_) {
    if (size_of(input, axis) == past) visit(input, axis, Length::past);
  }
  // A mask is as long as the past and the new tokens together, and some other input has a row for each of those.
  // Where the past has room to spare, the mask is the shorter one.
  int64_t total = 0;
  for (const auto [input, axis] : others_) {
    const int64_t size = size_of(input, axis);
    const auto counts_new_tokens = [&](const Axis& other) { return size_of(other.input, 1) == size - past; };
    const auto is_one_token = [&](const Axis& other) { return size_of(other.input, 1) == 1; };
    const bool is_mask = size > past ? size == past + 1 || std::ranges::any_of(others_, counts_new_tokens)
                                     : has_room_ && axis == 1 && size > 1 && std::ranges::any_of(others_, is_one_token);
    if (total == 0 && is_mask) total = size;
    if (total > 0 && size == total) visit(input, axis, Length::total);
  }
}

void GrowingLengths::write_key(std::span<const Value> inputs, Shape& key) const {
  // The key starts with where each input's sizes lie in it.
  key.assign(caches_.empty() ? 0 : inputs.size(), 0);
  for (size_t i = 0; i < inputs.size(); ++i) {
    key.push_back(-1 - static_cast<int>(inputs[i].kind()) - 4 * static_cast<int>(inputs[i].dtype()));
    if (!caches_.empty()) key[i] = std::ssize(key);
    if (inputs[i].is_tensor())
      key.insert(key.end(), inputs[i].tensor().shape().begin(), inputs[i].tensor().shape().end());
  }
  for_each_open_axis(
      inputs, [&](size_t input, int axis, Length length) { key[key[input] + axis] = -1 - static_cast<int>(length); });
}

std::vector<Type> GrowingLengths::types_of(std::span<const Value> inputs) const {
  std::vector<Type> types;
  types.reserve(inputs.size());
  for (const Value& input : inputs) types.push_back(Type::of(input).without_value());
  const std::array symbols{Dim::symbol(), Dim::symbol()};
  for_each_open_axis(inputs, [&](size_t input, int axis, Length length) {
    (*types[input].dims)[axis] = symbols.at(static_cast<size_t>(length));
  });
  return types;
}

}  // namespace twinrun
